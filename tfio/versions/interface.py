"""Whether a new SavedModel takes and returns what the current version does."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from tfio.core import uri as uris
from tfio.core.errors import FailedPreconditionError, NotFoundError
from tfio.formats.saved_model import MetaGraph
from tfio.tensors.layouts import saved_model
from tfio.tensors.locate import locate
from tfio.tensors.published import checking
from tfio.tools.diff.models import interface_changes
from tfio.tools.diff.report import Difference
from tfio.versions.catalog import READY, UNKNOWN, Base, Version

_SHOWN = 20


def require_same_interface(staged: str, source: str, base: str) -> None:
    """Raise unless the SavedModel in `staged` may follow the current version of `base`."""
    if not (current := _current(base)):
        return
    if not (old := _serving_graphs(current.uri)):
        problem = f"can't have the interface of {current.uri}, which is not a SavedModel"
        raise FailedPreconditionError(problem, source)
    changes = interface_changes(old, _serving_graphs(staged))
    if found := [_describe(each) for each in changes if each.what in ("input", "output")]:
        more = f" (and {len(found) - _SHOWN:,} more; diff lists them)" if found[_SHOWN:] else ""
        problem = f"its interface differs from that of {current.uri}, so it was not published"
        raise FailedPreconditionError(f"{problem}: {'; '.join(found[:_SHOWN])}{more}", source)


def _current(base: str) -> Version | None:
    with contextlib.suppress(NotFoundError):
        for version in Base(base).newest_first():
            if version.state == UNKNOWN:
                problem = f"may be the current version, but can't be read: {version.problem}"
                raise FailedPreconditionError(problem, version.uri)
            if version.state == READY:
                return version
    return None


def _serving_graphs(folder: str) -> Sequence[MetaGraph]:
    """Those that are tagged for serving, or else all. Another format has none."""
    with checking(folder):
        match = locate(uris.join(folder, ""), models=True)
        graphs = saved_model.read_meta_graphs(match) if match.layout is saved_model.LAYOUT else ()
    return [graph for graph in graphs if "serve" in graph.tags] or graphs


def _describe(change: Difference) -> str:
    if change.change == "changed":
        return f"{change.what} {change.name} was {change.before}, and is {change.after}"
    return f"{change.what} {change.name} ({change.before or change.after}) was {change.change}"
