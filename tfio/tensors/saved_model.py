"""Reading SavedModels: tags, signatures, assets and variables."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tfio.core.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from tfio.core.fork import cached_property
from tfio.core.uri import PathArg, as_folder, basename, hide_secrets, join, parent
from tfio.formats.errors import UnknownFormatError
from tfio.formats.saved_model import (
    Fingerprint,
    MetaGraph,
    Signature,
)
from tfio.io.places import pinned
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import alongside
from tfio.tensors import frameworks
from tfio.tensors.archives.members import kind_of
from tfio.tensors.checkpoint import Checkpoint
from tfio.tensors.layouts.base import Match, Search
from tfio.tensors.layouts.bundle import first_files
from tfio.tensors.layouts.saved_model import (
    FINGERPRINT,
    GRAPH_FILES,
    LAYOUT,
    VARIABLES,
    fingerprint_in,
    model_file,
    open_variables,
    pin_model,
    read_meta_graphs,
)
from tfio.tensors.locate import find_anywhere
from tfio.tensors.pins import Pin, confirming, unless_replaced
from tfio.tensors.probes import named_in, split_query
from tfio.tensors.published import Manifests, checked_uri, checking
from tfio.tensors.source import TensorSource


@dataclass(frozen=True)
class SavedModel:
    """One meta graph of a SavedModel, from `load_saved_model`.

    Attributes:
        uri: The model's folder.
        tags: The tags of this meta graph.
        signatures: The functions that it exports, by name.
        assets: Each asset's file name, and its URI. For a published version in a remote store,
            that is a `verified://` URI, whose reads are checked against the manifest.
        variables: Its open checkpoint, or None if the model has no variables.
        tensorflow_version: The version that saved it.
    """

    uri: str
    tags: frozenset[str]
    signatures: Mapping[str, Signature] = field(repr=False)
    assets: Mapping[str, str] = field(repr=False)
    variables: Checkpoint | None = field(repr=False)
    tensorflow_version: str
    _graph: Pin = field(repr=False, compare=False)
    _manifests: Manifests | None = field(repr=False, compare=False)
    _keeps_archive_open: Reader | None = field(repr=False, compare=False)

    def __repr__(self) -> str:
        return (
            f"SavedModel(uri={hide_secrets(self.uri)!r}, tags={self.tags!r},"
            f" tensorflow_version={self.tensorflow_version!r})"
        )

    @cached_property
    def fingerprint(self) -> Fingerprint | None:
        """What fingerprint.pb records, if there is one.

        It is read on first use, and raises AbortedError if the model has been replaced by then.
        """
        checked = self._manifests.applied() if self._manifests else contextlib.nullcontext()
        with unless_replaced([self._graph]), checked:
            file = Reader.find(join(parent(self._graph.uri), FINGERPRINT))
            with confirming([self._graph]):
                return fingerprint_in(file)


def load_saved_model(
    uri: PathArg,
    tags: str | Iterable[str] | None = None,
    *,
    verify: bool = True,
    framework: str = "numpy",
) -> SavedModel:
    """Read a SavedModel's description and the index of its variables. No graph is run.

    `uri` is the model's folder, its `saved_model.pb`, or a tar or zip that holds it. `tags` selects
    the meta graph with exactly those tags, and may be left out if there is one. `verify=False`
    skips the tensors' checksums, and a published version's manifest. `framework` says what the
    variables are read as, as in `load_checkpoint`.

    Raises `NotFoundError` if the model, those tags or a file of its variables is missing,
    `InvalidArgumentError` if it has several meta graphs and no `tags` are given, `DataLossError`
    for damage, and `AbortedError` if it is replaced meanwhile.

        model = tfio.load_saved_model("s3://bucket/model")
        weights = model.variables.read_many()
    """
    frameworks.require(framework)
    with checking(uri := pinned(uri), enabled=verify) as manifests:
        location = find_anywhere(Search(uri, for_loading=True), _find, graphs_only=True)
        folder, pins = location.uri, pin_model(location)
        open_whole = functools.partial(_whole_variables, location)
        with unless_replaced(pins), confirming(pins), alongside(open_whole) as variables:
            graph = _select(read_meta_graphs(location), tags, folder)
            source = variables.result() or open_variables(location, [graph])
        assets = {name: named_in(join(folder, "assets"), name) for name in graph.assets}
        assets = {name: checked_uri(asset, manifests) for name, asset in assets.items()}
    return SavedModel(
        uri=folder,
        tags=graph.tags,
        signatures=graph.signatures,
        assets=assets,
        variables=Checkpoint(source, verify, framework) if source else None,
        tensorflow_version=graph.tensorflow_version,
        _graph=pins[0],
        _manifests=manifests,
        _keeps_archive_open=model_file(location) if location.probes.archive else None,
    )


def _find(search: Search) -> Match:
    uri, probes = search.uri, search.probes
    if split_query(uri)[1] and probes.get(uri) and kind_of(probes.open(uri)):
        raise UnknownFormatError("this is an archive", uri)  # nothing can be added to a query
    folder = parent(uri) if basename(uri) in GRAPH_FILES else as_folder(uri)
    probes.ask(join(folder, GRAPH_FILES[0]), *first_files(join(folder, VARIABLES), search))
    location = Match(LAYOUT, folder, probes)
    try:
        model_file(location)
    except (NotFoundError, PermissionDeniedError):
        if search.name and (file := probes.get(uri)) and kind_of(file):
            raise UnknownFormatError("this is an archive", uri) from None
        raise
    return location


def _whole_variables(location: Match) -> TensorSource | None:
    source = open_variables(location)
    if source:
        source.require_shards()
    return source


def _select(graphs: Sequence[MetaGraph], tags: str | Iterable[str] | None, uri: str) -> MetaGraph:
    offered = " and ".join(str(sorted(graph.tags)) for graph in graphs)
    if tags is None:
        if len(graphs) > 1:
            raise InvalidArgumentError(f"choose a meta graph with tags=: it has {offered}", uri)
        return graphs[0]
    # A string is one tag, or several as saved_model_cli spells them: "serve,gpu".
    spellings = [[tags], tags.replace(",", " ").split()] if isinstance(tags, str) else [list(tags)]
    for wanted in spellings:
        for graph in graphs:
            if graph.tags == frozenset(wanted):
                return graph
    raise NotFoundError(f"no meta graph has the tags {sorted(wanted)}: it has {offered}", uri)
