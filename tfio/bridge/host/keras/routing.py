"""Which of Keras's paths are tfio's, and which errors Keras gets from them."""

from __future__ import annotations

import contextlib
import contextvars
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tfio.bridge.host.errors import tensorflow_errors
from tfio.core import uri as uris
from tfio.core.errors import Error, NotFoundError
from tfio.core.location import as_uri
from tfio.core.registry import REGISTRY

SCHEME = re.compile(r"\s*([^/:]+):/")  # pathlib leaves one slash.
_KERAS_OWN = ("hf", "kaggle", "modelscope")  # Keras has meanings of its own for these.
_hiding_failures = contextvars.ContextVar("hiding_failures", default=False)


@dataclass
class _Routes:
    bridge: Callable[[str], bool] | None = None  # Whether it serves a scheme, once it is enabled.
    backend: str | None = None  # Keras's, once `enable_keras` has seen it.

    @property
    def is_direct(self) -> bool:
        """Whether Keras 3 reaches tfio's schemes without TensorFlow's filesystem."""
        return self.backend is not None and not (self.backend == "tensorflow" and self.bridge)


ROUTES = _Routes()


def in_tensorflow(scheme: str) -> bool:
    """Whether TensorFlow is imported, and has a filesystem for this scheme."""
    tf = sys.modules.get("tensorflow")
    return bool(tf and scheme in tf.io.gfile.get_registered_schemes())


def _is_served(scheme: str, package: str) -> bool:
    if ROUTES.bridge and ROUTES.bridge(scheme):
        return True
    # Also one that nobody knows, which Keras would take for the name of a local folder.
    is_direct = ROUTES.is_direct and package != "tf_keras"
    return is_direct and (scheme in REGISTRY.schemes() or not in_tensorflow(scheme))


def uri_of(value: object, package: str = "keras") -> str | None:
    """The URI that an argument stands for, if it is for tfio to serve."""
    if not isinstance(value, str | os.PathLike) or not (match := SCHEME.match(os.fsdecode(value))):
        return None
    if (scheme := match[1].lower()) in _KERAS_OWN or not _is_served(scheme, package):
        return None
    with keras_errors():
        uri = as_uri(value)
    return scheme + uri[len(scheme) :] if uris.scheme_of(uri) else None


class _HiddenFailure(Exception):
    """Carries an error past Keras's `except OSError`."""

    def __init__(self, error: Error) -> None:
        super().__init__(str(error))
        self.error = error


@contextlib.contextmanager
def keras_errors() -> Iterator[None]:
    """TensorFlow's errors once the bridge is enabled, and otherwise tfio's own."""
    try:
        with tensorflow_errors() if ROUTES.bridge else contextlib.nullcontext():
            yield
    except Error as error:
        if _hiding_failures.get() and not isinstance(error, NotFoundError):
            raise _HiddenFailure(error) from error
        raise


@contextlib.contextmanager
def only_absence_is_caught() -> Iterator[None]:
    """Keras's handlers in the block see no other error of tfio's, though most are an `OSError`."""
    token = _hiding_failures.set(True)
    try:
        yield
    except _HiddenFailure as hidden:
        raise hidden.error from hidden.error.__cause__
    finally:
        _hiding_failures.reset(token)
