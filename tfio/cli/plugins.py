"""`tfio plugins`."""

from __future__ import annotations

from importlib.resources import files
from typing import Any

import click

from tfio.cli import output
from tfio.core.errors import as_error
from tfio.core.interface import Capability
from tfio.core.registry import REGISTRY


def _describe(name: str) -> dict[str, Any]:
    try:
        mount = REGISTRY.mount(name).serving(f"{name}://")
        kept = mount.capabilities_at("")
    except Exception as error:  # One broken plugin must not hide the others.
        unknown = dict.fromkeys(("plugin", "version", "origin"))
        return {"scheme": name, **unknown, "capabilities": [], "error": str(as_error(error))}
    return {
        "scheme": name,
        "plugin": mount.plugin.name,
        # An installed plugin's origin is its package and that package's version.
        "version": mount.plugin.version or _package_version(mount.origin),
        "origin": mount.origin,
        "capabilities": [str(each) for each in Capability if each in kept],
        "error": None,
    }


def _package_version(origin: str) -> str | None:
    version = origin.rpartition(" ")[2]
    return version if version[:1].isdigit() else None


def _print(schemes: list[dict[str, Any]], on_demand: list[str]) -> None:
    rows = [
        (s["scheme"], s["plugin"], s["version"] or "-", s["origin"], " ".join(s["capabilities"]))
        for s in schemes
        if not s["error"]
    ]
    if rows:
        output.table([("SCHEME", "PLUGIN", "VERSION", "ORIGIN", "CAPABILITIES"), *rows])
    if failures := [(s["scheme"], s["error"]) for s in schemes if s["error"]]:
        if rows:
            output.line()
        output.line("Failed to load:")
        output.table(failures, indent="  ")
    if on_demand:
        output.line()
        output.line(f"Loaded on demand, through fsspec: {' '.join(on_demand)}")


@click.command("plugins")
@click.argument("names", metavar="[SCHEME]...", nargs=-1)
@click.option("--include-dir", is_flag=True, help="Print the folder of tfio_plugin.h, and exit.")
@output.json_option
def command(names: tuple[str, ...], include_dir: bool, as_json: bool) -> None:
    """List the schemes, where each comes from, and why any failed to load.

    The status is 1 if a SCHEME that is named does not load.
    """
    if include_dir:
        output.line(str(files("tfio.native") / "include"))
        return
    wanted = [name.lower().removesuffix("://") for name in names]
    schemes = [_describe(name) for name in wanted or REGISTRY.schemes()]
    on_demand = [] if wanted else REGISTRY.fallback_schemes()
    if as_json:
        output.print_json({"schemes": schemes, "on_demand": on_demand})
    else:
        _print(schemes, on_demand)
    if wanted and any(scheme["error"] for scheme in schemes):
        raise click.exceptions.Exit(1)
