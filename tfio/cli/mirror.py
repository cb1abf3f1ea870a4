"""`tfio mirror`."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from tfio.cli import output
from tfio.cli.arguments import URI, public_key_option
from tfio.cli.progress import progress
from tfio.core.settings import parse_seconds
from tfio.io.runtime.pool import Task
from tfio.io.runtime.progress import Progress

if TYPE_CHECKING:
    from tfio.core.errors import Error
    from tfio.versions.mirror import Mirror, Report


class _Terminated(BaseException):
    pass


@contextlib.contextmanager
def _exit_on_sigterm(status: int) -> Iterator[None]:
    """A container's first process ignores SIGTERM unless it has a handler."""

    def terminate(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except _Terminated:
        before = signal.SIG_IGN  # Or a second one, as `timeout` sends, would change the status.
        raise click.exceptions.Exit(status) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _poll(mirror: Mirror) -> Report:
    """On another thread, since a signal would wait for a stalled read or a long sync to end."""
    with progress("mirroring") as bar:
        task = Task(lambda: mirror.poll(Progress(bar)))
        try:
            threading.Thread(target=task.run, name="tfio-mirror", daemon=True).start()
            while not task.done():
                task.wait(0.2)  # A signal that another thread receives does not end a wait.
        except (_Terminated, KeyboardInterrupt):
            with contextlib.suppress(OSError):  # The next mirror clears up what is left.
                mirror.folder.abandon()
            raise
        return task.result()


def _print(report: Report, before: Report | None, as_json: bool) -> None:
    """Print what is new since the poll before."""
    known = before.skipped if before else {}
    skipped = [(name, why) for name, why in report.skipped.items() if known.get(name) != why]
    changed = before is None or before.error or before.versions != report.versions
    shows_state = bool(report.added or report.removed or (changed and not report.error))
    if as_json:
        if shows_state or skipped:
            facts = {name: value for name, value in vars(report).items() if name != "error"}
            output.print_json(facts, one_line=True)
        return
    for name, problem in skipped:
        output.line(f"skipped {name}: {problem}")
    for verb, names in (("added", report.added), ("removed", report.removed)):
        for name in names:
            output.line(f"{verb} {name}")
    if shows_state:
        output.line(f"mirrored: {', '.join(report.versions)}")


def _is_same(first: Error | None, second: Error) -> bool:
    return first is not None and (first.code, first.uri) == (second.code, second.uri)


def _watch(mirror: Mirror, seconds: float, as_json: bool) -> None:
    before = None
    while True:
        report = _poll(mirror)
        _print(report, before, as_json)
        sys.stdout.flush()
        if report.error and not (before and _is_same(before.error, report.error)):
            output.warn(f"{report.error}; trying again every {seconds:g} s")
        before = report
        time.sleep(seconds)


@click.command("mirror")
@click.argument("base", type=URI)
@click.argument("folder", type=URI)
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    default=2,
    metavar="N",
    help="Keep this many versions. The default is 2.",
)
@click.option(
    "--watch", type=parse_seconds, metavar="SECONDS", help="Poll at this interval until SIGTERM."
)
@public_key_option
@output.json_option
def command(
    base: str,
    folder: str,
    keep: int,
    watch: float | None,
    public_key: tuple[str, ...],
    as_json: bool,
) -> None:
    """Keep the newest complete versions of a model in a local folder, for a server.

    BASE holds numbered versions, as `tfio publish` writes them. Each is downloaded, verified and
    renamed into FOLDER in one step. Only versions that the mirror wrote are ever removed, and
    only while a good one stays.

    Without --watch, the exit status is 2 after an error or if no version is usable, and 143 after
    SIGTERM. Skipping an incomplete or damaged version is no error; skipping one that tfio can't
    store or verify is.

    With --watch, each error is printed once and the polls go on, until SIGTERM gives status 0.
    --json prints a line for each change, with versions, added, removed and skipped.
    """
    with _exit_on_sigterm(0 if watch else 128 + signal.SIGTERM):
        from tfio.versions.mirror import Mirror

        mirror = Mirror(base, folder, keep, public_key=public_key or None)
        if watch:
            _watch(mirror, watch, as_json)
        report = _poll(mirror)
        _print(report, None, as_json)
        if report.error:
            raise report.error
