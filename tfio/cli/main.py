"""Finds the subcommand, and turns every way of ending into an exit status."""

from __future__ import annotations

import importlib
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence

import click

from tfio import __version__
from tfio.cli import output
from tfio.core.errors import as_error

FAILED = 2  # Status 1 is kept for a negative result: "differs" or "damaged".
_COMMANDS = (
    *("inspect", "head", "ls", "cat", "cp", "publish", "rm", "verify", "diff", "convert"),
    *("plugins", "new-plugin", "conformance", "run", "config", "cache", "mirror", "sign"),
    *("versions", "withdraw", "reinstate", "prune", "index"),
)
_log = logging.getLogger("tfio")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"tfio.cli.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.warn(record.getMessage())


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="tfio %(version)s")
@click.option("-v", "--verbose", is_flag=True, help="Show retries, and a failure's traceback.")
def _tfio(verbose: bool) -> None:
    """Read, check, convert and publish models and files in any store."""
    if verbose:
        _log.setLevel(logging.INFO)


def _run(arguments: list[str]) -> int:
    # Not click's own `main`, which gives status 1 to a closed pipe and to Ctrl-C.
    try:
        with _tfio.make_context("tfio", arguments) as context:
            _tfio.invoke(context)
    except click.exceptions.Exit as ending:
        return ending.exit_code
    finally:
        sys.stdout.flush()
    return 0


def _report(error: Exception) -> None:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
    elif isinstance(error, click.UsageError) and error.ctx:
        message = error.format_message()
        stop = "" if message.endswith((".", "?", "?)")) else "."
        output.warn(f"{message}{stop} See '{error.ctx.command_path} --help'.")
    elif isinstance(error, click.ClickException):
        output.warn(error.format_message())
    else:
        if _log.level == logging.INFO:
            for line in "".join(traceback.format_exception(error)).splitlines():
                output.warn(line)
        filename = getattr(error, "filename", None)
        output.warn(str(as_error(error, filename if isinstance(filename, str) else None)))


def _drop_unwritten_output() -> None:
    """Discard output that can't be flushed, or Python prints an error about it at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line on `arguments`, by default `sys.argv`, and return the exit status."""
    handler, level = _LogLines(), _log.level
    _log.addHandler(handler)
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except (KeyboardInterrupt, click.Abort):
        return 128 + signal.SIGINT
    except Exception as error:
        _drop_unwritten_output()
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        _report(error)
        return FAILED
    finally:
        _log.removeHandler(handler)
        _log.setLevel(level)
