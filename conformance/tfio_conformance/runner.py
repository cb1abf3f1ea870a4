"""Runs cases on one URI, and turns a hang or a crash into a failure."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tfio
from tfio.core import uri as uris
from tfio.core.location import as_uri
from tfio.core.uri import PathArg
from tfio_conformance import c_plugins, rules, trees
from tfio_conformance.case import WRITE, Case
from tfio_conformance.catalogue import CASES
from tfio_conformance.folder import Tree
from tfio_conformance.harness import Harness
from tfio_conformance.options import Options
from tfio_conformance.results import Failure, Report, Result
from tfio_conformance.step_log import StepLog
from tfio_conformance.worker import Lost, Worker

_MOST_HANGS = 3
_SHORTEST_START_SECONDS = 60.0  # Importing TensorFlow on a busy machine is no hang.
_LOST_STORE = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "no answer")
_NO_ACCESS = ("PERMISSION_DENIED", "UNAUTHENTICATED")


def select(
    only: Sequence[str] = (), skip: Sequence[str] = (), *, via_tensorflow: bool = False
) -> list[Case]:
    cases = [case for case in CASES.values() if case.gfile or not via_tensorflow]
    for texts, among in ((only, cases), (skip, CASES.values())):
        for text in texts:
            if not any(text in case.id for case in among):
                raise tfio.InvalidArgumentError(f"no case has {text!r} in its name")
    cases = [case for case in cases if not only or any(text in case.id for text in only)]
    if not (cases := [case for case in cases if not any(text in case.id for text in skip)]):
        raise tfio.InvalidArgumentError("every case is skipped")
    return cases


def read_tree(folder: PathArg) -> Tree:
    top = Path(folder)
    tree: Tree = {
        path.relative_to(top).as_posix(): None if path.is_dir() else path.read_bytes()
        for path in sorted(top.rglob("*"))
    }
    if not any(tree.values()) or not trees.directories(tree):
        raise tfio.InvalidArgumentError(
            "a tree must be a local folder with a subfolder and a file that is not empty", str(top)
        )
    return tree


class _Run:
    def __init__(self, uri: str, options: Options, given: Tree | None) -> None:
        self.step_log = StepLog()
        harness = Harness(uri, options, self.step_log, given, self._request)
        self.worker = Worker(harness, self.step_log, self._switch)
        self._uri, self._options = uri, options
        self._numbers = itertools.count()
        self._is_cut = False
        self._folder = harness.folder_uri
        self.timeout = options.timeout
        self.hangs = 0
        self.missing: list[str] | None = None  # Known from the first write on.
        self._is_set_up = False

    def _request(self, name: str) -> None:
        self.step_log.note(f"{name} the store")
        self.worker.request(name)

    def _switch(self, name: str) -> None:
        """Cut or restore the store. That is done here, since a worker may die in between."""
        if self._is_cut != (name == "cut"):
            self._is_cut = name == "cut"
            self._options.switch(name)

    def start(self, method: str = "describe") -> Any:
        """Failures here are raised, not reported as results: no case has run."""
        try:
            answer = self.worker.call(method, timeout=max(self.timeout, _SHORTEST_START_SECONDS))
        except Lost as lost:
            raise tfio.FailedPreconditionError(
                f"could not {self.step_log.last()}: {lost}"
            ) from None
        self._is_set_up = False
        return answer

    def ask(self, method: str, *arguments: object, timeout_factor: int = 1) -> Any:
        if not self.worker.is_running:
            self.start()
        try:
            return self.worker.call(method, *arguments, timeout=self.timeout * timeout_factor)
        except Lost as lost:
            self.hangs += lost.hung
            self._is_set_up = False
            last, steps = self.step_log.last(), self.step_log.latest()
            return Failure(last, "an answer", str(lost), steps, stack=lost.stack)
        finally:
            self._switch("restore")

    def require_store(self, *, is_remote: bool) -> None:
        """A store that can't be reached says nothing about its plugin, so that is an error."""
        problem = self.ask("reach")
        if isinstance(problem, Failure):
            if not (is_remote and problem.seen.startswith(_LOST_STORE)):
                return  # The cases will hang or crash too, and report it.
            problem = ", at ".join([problem.seen, *problem.stack[:1]])
        if problem:
            left = "" if self.missing is None else f"; {self._folder} is left behind"
            self.missing = None
            raise tfio.UnavailableError(f"the store can't be reached: {problem}{left}", self._uri)

    def set_up(self) -> Failure | None:
        if self.missing is None:
            answer = self.ask("missing_directories")
            if isinstance(answer, Failure):
                return answer
            self.missing = answer
        # Again in each new worker, since a scheme's files may have gone with the last one.
        failure: Failure | None = None if self._is_set_up else self.ask("set_up", self.missing)
        self._is_set_up = failure is None
        return failure

    def clean_up(self) -> Failure | None:
        if self.missing is None:
            return None
        # Whatever this does, even hang, the next step takes what is left file by file.
        self.ask("delete_at_once", timeout_factor=1 if self.hangs else 4)
        failure: Failure | None = self.ask("clean_up", self.missing)
        return failure and replace(failure, expected=f"that {self._folder} is deleted")

    def results(self, cases: Sequence[Case], declared: Sequence[str]) -> Iterator[Result]:
        is_remote, has_run = "remote" in declared, False
        self.require_store(is_remote=is_remote)
        for number, case in enumerate(cases):
            if lacks := tuple(sorted(map(str, case.needs - set(declared)))):
                yield Result(case.id, lacks=lacks)
            elif case.option and getattr(self._options, case.option) is None:
                yield Result(case.id, needs_option=case.option)
            elif self.hangs >= _MOST_HANGS:
                seen = f"{self.hangs} hangs, so the last {len(cases) - number} cases were not run"
                yield Result("suite/finish", failure=Failure("run the cases", "no hang", seen))
                return
            elif WRITE in declared and (failure := self.set_up()):
                no_bucket = is_remote and failure.seen.startswith("NOT_FOUND")
                if not has_run and (no_bucket or failure.seen.startswith(_NO_ACCESS)):
                    problem = f"the run's folder can't be created: {failure.seen}"
                    raise tfio.FailedPreconditionError(problem, self._uri)
                yield Result("suite/set_up", failure=failure)
                return
            else:
                began, has_run = time.monotonic(), True
                failure = self._repeat(case)
                if failure and failure.seen.startswith(_LOST_STORE):
                    self.require_store(is_remote=is_remote)
                yield Result(case.id, time.monotonic() - began, failure)

    def _repeat(self, case: Case) -> Failure | None:
        """Each time with the next seed, until it fails."""
        first, times = self._options.seed, self._options.repeat
        for seed in range(first, first + times):
            arguments = case.id, next(self._numbers), seed
            failure: Failure | None = self.ask(
                "run", *arguments, timeout_factor=case.timeout_factor
            )
            if failure:
                return replace(failure, seed=seed) if times > 1 else failure
        return None


def serverless_uris(options: Options, scratch: str) -> list[str]:
    """A URI for each scheme that can be written to and is not remote."""
    run = _Run(scratch, options, None)
    with contextlib.closing(run.worker):
        schemes = run.start("serverless_schemes")
    return [f"{s}://{scratch}" for s in schemes if s != "file" or not options.via_tensorflow]


def run_cases(
    target: PathArg,
    cases: Sequence[Case],
    options: Options,
    given: Tree | None = None,
    after_each: Callable[[Report], object] = lambda _: None,
) -> Report:
    """`after_each` gets the report so far, which is all that remains if this raises."""
    uri = _tidy(as_uri(target))
    if options.denied:
        options = replace(options, denied=_tidy(as_uri(options.denied)))
    run = _Run(uri, options, given)
    report: Report

    def add(result: Result) -> None:
        nonlocal report
        failure = result.failure and rules.with_rule(result.case, result.failure)
        failure = failure and c_plugins.restated(failure, places)
        report = replace(report, results=(*report.results, replace(result, failure=failure)))
        after_each(report)

    with contextlib.closing(run.worker):
        scheme, declared = run.start()
        places = run.worker.call("c_places", timeout=run.timeout)
        if WRITE not in declared and given is None:
            raise tfio.InvalidArgumentError(
                "the scheme does not declare 'write', so give a tree: "
                "a local folder that holds the same files as this URI",
                uri,
            )
        report = Report(uri, scheme, declared, (), finished=False)
        try:
            for result in run.results(cases, declared):
                add(result)
        finally:
            if left := run.clean_up():
                add(Result("suite/clean_up", failure=left))
    return replace(report, finished=True)


def _tidy(uri: str) -> str:
    """Spelled as glob and walk will give it back."""
    if not uri:
        raise tfio.InvalidArgumentError("the URI is empty")
    scheme, host, path = uris.split(uri)
    if not scheme:
        return os.path.abspath(uri)
    path = uris.clean(path or "/")
    return f"{scheme}://{host}{path.rstrip('/') if host else path}"
