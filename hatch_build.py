"""Compiles the C parts into the wheel. They link only libc, so one wheel serves any Python."""

import os
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = {
    "tfio/bridge/libtfio_shim.so": "tfio/bridge/shim/*.c",
    "tfio/bridge/libtfio_preload.so": "tfio/bridge/preload/*.c",
    "plugins/tfio_plugins/web/libtfio_fill.so": "plugins/tfio_plugins/web/fill.c",
    "tfio/formats/examples/libtfio_examples.so": "tfio/formats/examples/*.c",
}
FLAGS = ["-std=gnu11", "-O2", "-Wall", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"]
LIBRARIES = ["-ldl"]  # Before glibc 2.34, dlopen is not in libc itself.
WITHOUT_C = "without the TensorFlow bridge and the decoder of examples, and with slower downloads"


class CompileLibraries(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compiler = shlex.split(os.environ.get("CC", "cc" if shutil.which("cc") else ""))
        if not compiler:
            self.app.display_warning(f"there is no C compiler, so tfio is built {WITHOUT_C}")
            return
        root = Path(self.root)
        for library, pattern in SOURCES.items():
            # A new file each time, since a running process may have the old one mapped.
            staged = root / f"{library}.{os.getpid()}.so"
            command = [*compiler, *FLAGS, *sorted(root.glob(pattern)), *LIBRARIES, "-o", staged]
            try:
                subprocess.run(command, check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                reason = getattr(error, "strerror", "see its errors above")
                self.app.abort(
                    f"{shlex.join(compiler)} could not build {library} ({reason}). Set CC to a "
                    f"working C compiler, install a wheel, or set CC='' to build {WITHOUT_C}."
                )
            staged.replace(root / library)
            build_data["artifacts"].append(f"/{library}")
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
