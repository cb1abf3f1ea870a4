"""Switches on the bridge to TensorFlow, or only the wrappers of Keras."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import types
from collections.abc import Iterator

import wrapt

from tfio.bridge.host import interrupts, process_local, shim_library
from tfio.bridge.host.forwarding import Forwarder, schemes_in_tensorflow
from tfio.bridge.host.shim_library import is_routable
from tfio.core import settings
from tfio.core.errors import Error, FailedPreconditionError
from tfio.core.registry import REGISTRY

_LEAVE_GS_FREE = "TF_USE_MODULAR_FILESYSTEM"


def enable_tensorflow(*, gcs: bool = False) -> None:
    """Make every tfio scheme, present or future, work in this process's TensorFlow.

    This imports TensorFlow and starts a helper process, where the plugins run. Plain paths,
    `file://` and `ram://` stay with TensorFlow. Keras's calls that save and load are wrapped, so
    that they work on these schemes too, and so are TensorFlow's that would take a failure for
    absence. Calling again is harmless.

    Args:
        gcs: Serve `gs://` with tfio instead of TensorFlow's own client. The call must then come
            before TensorFlow is imported. `gcs://` is tfio's either way.

    Raises:
        FailedPreconditionError: TensorFlow or tfio's C shim is missing, `gcs` came too late, a
            `memory://` file is open for writing, or a registered plugin can't be pickled. In the
            last case the other schemes work.
        AlreadyExistsError: Another package, such as tensorflow-io, has taken one of the schemes.
    """
    shim_library.library()
    process_local.refuse_open_writers()
    with importing_tensorflow(gcs=gcs):
        try:
            importlib.import_module("tensorflow")
        except ModuleNotFoundError as error:
            raise FailedPreconditionError(
                f"TensorFlow can't be imported ({error}): pip install 'tfio[tensorflow]'"
            ) from error
    with REGISTRY.lock:
        interrupts.watch()
        forwarder = _forwarder()
        forwarder.forward_settings(settings.overrides())
        taken = schemes_in_tensorflow() - forwarder.served
        if gcs and "gs" in taken:
            raise FailedPreconditionError(
                "gs:// already belongs to TensorFlow's own client: call "
                "enable_tensorflow(gcs=True) before TensorFlow is imported, or write gcs://"
            )
        registered = REGISTRY.registered()
        installed = REGISTRY.installed_schemes() - ({"ram"} & taken)
        offered = set(filter(is_routable, REGISTRY.fallback_schemes())) - taken
        forwarder.serve((installed | offered) - registered.keys())
        refusals = []
        for number in sorted({mount.registration for mount in registered.values()}):
            try:
                forwarder.forward_mounts(
                    {name: m for name, m in registered.items() if m.registration == number}
                )
            except Error as refusal:
                refusals.append(refusal)
        process_local.hand_over(forwarder.served)
        _wrap_keras(forwarder)
        if refusals:
            raise refusals[0]  # The other schemes work, for a caller who can do without this one.


def _wrap_keras(forwarder: Forwarder) -> None:
    from tfio.bridge.host.keras import entry_points

    entry_points.serve_through_bridge(lambda scheme: scheme in forwarder.served)


def enable_keras() -> None:
    """Make every tfio scheme work in Keras's calls that save, load and log, on any backend.

    Call it before or after `import keras`; it imports no framework. On JAX or PyTorch it needs no
    TensorFlow and no helper process, and failures are tfio's errors. On TensorFlow, and for
    `tf_keras`, it also calls `enable_tensorflow` once they are imported. Whenever that has been
    called, failures are TensorFlow's errors. `hf://` keeps the meaning that Keras gives it.
    Calling again is harmless.
    """
    from tfio.bridge.host.keras import entry_points
    from tfio.bridge.host.keras.routing import ROUTES

    imported = set()

    def on_import(package: types.ModuleType) -> None:
        imported.add(package.__name__)
        if package.__name__ in entry_points.PACKAGES:
            entry_points.serve(package)
        # TensorFlow and Keras import each other, so either may be the last to finish.
        runs_on_tensorflow = ROUTES.backend == "tensorflow" or "tf_keras" in imported
        if "tensorflow" in imported and runs_on_tensorflow and not ROUTES.bridge:
            enable_tensorflow()

    for name in (*entry_points.PACKAGES, "tensorflow"):
        wrapt.register_post_import_hook(on_import, name)


@functools.cache
def _forwarder() -> Forwarder:
    from tfio.bridge.host import entry_points, gfile  # They import TensorFlow.

    forwarder = Forwarder()
    settings.observers.append(forwarder.forward_settings)
    REGISTRY.observers.append(forwarder.forward_mounts)
    process_local.share_from_now_on()
    gfile.install(lambda scheme: scheme in forwarder.served)
    entry_points.install(lambda name: name in forwarder.served or name in forwarder.unroutable)
    return forwarder


@contextlib.contextmanager
def importing_tensorflow(*, gcs: bool) -> Iterator[None]:
    """With `gcs`, a TensorFlow that is imported within leaves gs:// unclaimed."""
    if not gcs:
        yield
        return
    # The variable also makes TensorFlow import this module, so child processes must not see it.
    placeholder = types.ModuleType("tensorflow_io_gcs_filesystem")
    sys.modules.setdefault(placeholder.__name__, placeholder)
    before = os.environ.get(_LEAVE_GS_FREE)
    os.environ[_LEAVE_GS_FREE] = "1"
    try:
        yield
    finally:
        del os.environ[_LEAVE_GS_FREE]
        if before is not None:
            os.environ[_LEAVE_GS_FREE] = before
