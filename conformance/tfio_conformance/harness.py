"""The part of a run that touches the plugin. It lives in the worker process."""

from __future__ import annotations

import contextlib
import os
import socket
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import tfio
from tfio.core import uri as uris
from tfio.core.location import resolve
from tfio.core.registry import REGISTRY
from tfio.plugin import Capability
from tfio_conformance import access, c_plugins, gfile, trees
from tfio_conformance.case import ALREADY_EXISTS, FAILED_PRECONDITION, LIST, NOT_FOUND, OK, WRITE
from tfio_conformance.catalogue import CASES
from tfio_conformance.checks import Mismatch, Refusal
from tfio_conformance.folder import DIRECTORY, Folder, Tree
from tfio_conformance.loading import load_plugin
from tfio_conformance.options import Options
from tfio_conformance.results import Failure
from tfio_conformance.step_log import StepLog

_DEEPEST = 64
_FOR_READING = {LIST, Capability.REMOTE, Capability.PINNED_READS, Capability.PROCESS_LOCAL}
_TFIO = os.path.join(os.path.dirname(tfio.__file__), "")
_UNREACHABLE = (ConnectionError, TimeoutError, socket.gaierror, tfio.UnauthenticatedError)


class Harness:
    def __init__(
        self,
        uri: str,
        options: Options,
        step_log: StepLog,
        given: Tree | None,
        switch: Callable[[str], None],
    ) -> None:
        self._uri, self._options, self._step_log, self._given = uri, options, step_log, given
        self._switch = switch
        self._name = f"tfio-conformance-{os.urandom(6).hex()}"
        self.folder_uri = uris.join(uri, self._name)

    def _load_plugins(self) -> list[str]:
        self._step_log.note(f"load {', '.join(self._options.plugins) or 'the plugin'}")
        return [name for source in self._options.plugins for name in load_plugin(source, self._uri)]

    @cached_property
    def _access(self) -> access.Access:
        self._load_plugins()
        via = gfile.through_tensorflow if self._options.via_tensorflow else access.direct
        found = via(self._uri)
        if self._given is not None and WRITE in found.capabilities:
            # A branch is compared with its tree at its commit, where nothing can be written.
            location = resolve(self._uri)
            if commit := location.filesystem.pinned_uri(location.path):
                self._uri = uris.as_folder(commit)
                return replace(found, capabilities=_FOR_READING.intersection(found.capabilities))
        return found

    def _tables(self, root: str) -> Folder:
        """Arranging and cleaning up never go through TensorFlow, which lacks `delete_dir`."""
        return Folder(root, access.direct(self._uri), self._step_log, self._options)

    def serverless_schemes(self) -> list[str]:
        asked_for = [name.lower() for name in self._load_plugins()]
        found = []
        for name in tfio.schemes():
            with contextlib.suppress(*[] if name in asked_for else [tfio.Error]):
                mount = REGISTRY.mount(name)
                if mount.has(WRITE) and not mount.has(Capability.REMOTE):
                    found.append(mount.scheme.name.lower())
                elif name in asked_for:
                    raise tfio.InvalidArgumentError(
                        f"{name}:// is remote or read-only, so give a URI to test it at"
                    )
        return list(dict.fromkeys(found))

    def describe(self) -> tuple[str, tuple[str, ...]]:
        """The scheme's name and capabilities. Each new worker is asked this first."""
        declared = self._access.capabilities
        name = uris.scheme_of(self._uri) or resolve(self._uri).mount.scheme.name
        known = Capability.__members__.values()
        return name, tuple(str(each) for each in known if each in declared)

    def c_places(self) -> dict[str, str]:
        return c_plugins.places(self._uri)

    def reach(self) -> str | None:
        """Why the store can't be reached, if it can't. Other errors are left to the cases."""
        folder = self._tables(self._uri)
        name = "" if folder.has(WRITE) else next(iter(trees.files(self._given or {})), "")
        try:
            with access.deadline(self._uri, self._options.timeout / 10):
                folder.do("stat", name)
        except Refusal as refusal:
            # A client library's own error tells what it is by the one that it wraps.
            cause = refusal.__cause__
            while cause and not isinstance(cause, _UNREACHABLE):
                cause = cause.__cause__ or cause.__context__
            if cause and refusal.code not in (NOT_FOUND, FAILED_PRECONDITION):
                return refusal.seen
        return None

    def missing_directories(self) -> list[str] | Failure:
        """Those of the URI and its ancestors that the run has to create, outermost first."""
        missing: list[str] = []

        def climb() -> None:
            uri = self._uri
            while uris.parent(uri) != uri and not self._tables(uri).exists(""):
                missing.insert(0, uri)
                uri = uris.parent(uri)

        return self._attempt(climb) or missing

    def set_up(self, missing: list[str]) -> Failure | None:
        def create() -> None:
            for uri in [*missing, self.folder_uri]:
                with (folder := self._tables(uri)).expecting(OK, ALREADY_EXISTS):
                    folder.do("create_dir", "")

        return self._attempt(create)

    def run(self, case: str, number: int, seed: int) -> Failure | None:
        writable = WRITE in self._access.capabilities
        root = uris.join(self.folder_uri, f"{number:03}") if writable else self._uri
        given = None if writable else self._given
        options = replace(self._options, seed=seed)
        folder = Folder(root, self._access, self._step_log, options, given, self._switch)

        def run_case() -> None:
            if writable:
                folder.do("create_dir", "")
            self._step_log.clear()
            CASES[case].run(folder)

        failure = self._attempt(run_case)
        if failure and CASES[case].tests_preconditions:
            failure = replace(failure, hint=_preconditions_hint(self._uri))
        if CASES[case].option == "cut":
            self._switch("restore")
        folder.release()
        if writable and not folder.has(LIST):
            _delete_mentioned(self._tables(root), folder.mentioned)
        return failure

    def delete_at_once(self) -> None:
        folder = self._tables(self._uri)
        operation = "delete_tree" if folder.has(LIST) else "delete_dir"
        self._attempt(lambda: folder.do(operation, self._name))

    def clean_up(self, missing: list[str]) -> Failure | None:
        def remove() -> None:
            folder = self._tables(self._uri)
            with contextlib.suppress(Mismatch):
                if folder.exists(self._name):
                    _delete_one_by_one(folder, self._name)
            if folder.exists(self._name):
                raise Mismatch("delete the run's folder", NOT_FOUND, "it is still there")
            for uri in reversed(missing):
                parent = self._tables(uri)
                with contextlib.suppress(Mismatch):  # Others may have begun to use it.
                    if not (parent.has(LIST) and parent.children("")):
                        parent.do("delete_dir", "")

        return self._attempt(remove)

    def _attempt(self, action: Callable[[], None]) -> Failure | None:
        try:
            action()
        except Mismatch as wrong:
            steps, origin = self._step_log.latest(), _origin(wrong.__cause__)
            return Failure(wrong.did, str(wrong.expected), str(wrong.seen), steps, origin)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            seen = f"{type(error).__name__}: {error}"
            last, steps = self._step_log.last(), self._step_log.latest()
            return Failure(last, "an answer of the documented type", seen, steps, _origin(error))
        return None


def _preconditions_hint(uri: str) -> str | None:
    scope = access.scope_of(uri)
    for setting in resolve(uri).mount.scheme.settings:
        if setting.name == "conditional_writes" and setting.value(scope):
            variables = "".join(f" or {variable}=false" for variable in setting.variables)
            return f"if the store ignores preconditions, set {setting.name}=False{variables}"
    return None


def _origin(error: BaseException | None) -> str | None:
    frames = traceback.extract_tb(error.__traceback__) if error else []
    if error and error.__cause__ and frames and frames[-1].filename.startswith(_TFIO):
        return _origin(error.__cause__)  # tfio only converted it.
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None


def _delete_entry(folder: Folder, name: str) -> None:
    for operation in ("delete_file", "delete_dir"):
        with contextlib.suppress(Refusal):
            folder.do(operation, name)


def _delete_mentioned(folder: Folder, names: set[str]) -> None:
    """Without listings, only the case knows what it may have made."""
    inside = [name for name in names if ".." not in name.split("/")]
    for name in reversed(trees.with_parents(dict.fromkeys(inside))):
        _delete_entry(folder, name)


def _delete_one_by_one(folder: Folder, directory: str) -> None:
    before = None
    # Again while it helps, since a listing may be cut short.
    while (found := folder.children(directory)) and found != before:
        before = found
        for name, kind in found.items():
            if kind == DIRECTORY and directory.count("/") < _DEEPEST:
                with contextlib.suppress(Mismatch):
                    _delete_one_by_one(folder, f"{directory}/{name}")
            else:
                _delete_entry(folder, f"{directory}/{name}")
    _delete_entry(folder, directory)
