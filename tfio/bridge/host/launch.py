"""The environment through which `tfio run` reaches the TensorFlow of a program and its children."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tfio.bridge.host import shim_library
from tfio.core.errors import FailedPreconditionError, InvalidArgumentError
from tfio.core.registry import REGISTRY

_FOLDER = Path(__file__).parents[1]
_PRELOAD = "libtfio_preload.so"
# LD_PRELOAD is split at these, PYTHONPATH at colons, and neither has a way to escape them.
_SEPARATOR = re.compile("[ :]")
_PYTHON = re.compile(r"python[\d.]*t?")
_IGNORES_PYTHONPATH = re.compile("-[bBdiOPqRsuvx]*[IES]")


def refuse_unreachable(command: Sequence[str]) -> None:
    """Raise for a Python that would run without tfio's schemes, because it skips the hook."""
    if not _PYTHON.fullmatch(os.path.basename(command[0])):
        return
    words = iter(command[1:])
    for word in words:
        if _IGNORES_PYTHONPATH.match(word):
            raise InvalidArgumentError(
                f"with {word}, Python would run without tfio: leave out -I, -E and -S, "
                "or call tfio.enable_tensorflow() or enable_keras() in the program"
            )
        if word in ("-W", "-X"):
            next(words, None)
        elif not word.startswith("-") or word.startswith(("-c", "-m")) or word == "-":
            return


def environment(*, gcs: bool) -> dict[str, str]:
    """This process's variables, with the hooks for Python and for programs that link TensorFlow."""
    shim_library.library()  # A missing shim is reported now, not from inside the program.
    variables, folder = dict(os.environ), _FOLDER
    try:
        folder = _with_plain_path(folder)
        variables |= _preloading(folder)
    except OSError as error:
        raise FailedPreconditionError(f"tfio can't be added to the program: {error}") from error
    paths = [str(folder / "host" / "startup"), variables.get("PYTHONPATH")]
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if gcs:
        variables["_TFIO_RUN_GCS"] = "1"
    return variables


def _preloading(folder: Path) -> dict[str, str]:
    (folder / _PRELOAD).stat()  # Otherwise the dynamic loader would complain in every process.
    inherited = _SEPARATOR.split(os.environ.get("LD_PRELOAD", ""))
    # An outer `tfio run` may have added its own copy, and two would both register.
    others = [library for library in inherited if library and Path(library).name != _PRELOAD]
    schemes = {*REGISTRY.installed_schemes(), *REGISTRY.fallback_schemes()} - {"file", "ram"}
    helper = shim_library.helper_command()
    return {
        "LD_PRELOAD": ":".join([*others, str(folder / _PRELOAD)]),
        "_TFIO_RUN_SHIM": str(folder / shim_library.PATH.name),
        "_TFIO_RUN_SCHEMES": ",".join(sorted(filter(shim_library.is_routable, schemes))),
        "_TFIO_RUN_HELPER_WORDS": str(len(helper)),
        **{f"_TFIO_RUN_HELPER_{index}": word for index, word in enumerate(helper)},
    }


def _with_plain_path(folder: Path) -> Path:
    """`folder`, or a link to it if its path has a space or a colon.

    The link outlives this process, so it is not put where another user could take its name.
    """
    if not _SEPARATOR.search(str(folder)):
        return folder
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    link = cache / "tfio-run" / hashlib.sha256(bytes(folder)).hexdigest()[:16]
    if _SEPARATOR.search(str(link)) or not link.is_absolute():
        raise OSError(
            f"LD_PRELOAD can't name {str(folder)!r}: set XDG_CACHE_HOME to an absolute path "
            "without a space or a colon"
        )
    link.parent.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder)
    return link
