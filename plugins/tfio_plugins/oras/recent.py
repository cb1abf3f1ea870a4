"""From a tag or a digest to its model. A tag is asked about every time, and a digest is kept."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator

import tfio
from tfio.plugin import current_context
from tfio_plugins.oras import manifests
from tfio_plugins.oras.models import Model
from tfio_plugins.oras.references import Reference, Repository

_MOST_INDEXES = 4
_MOST_KEPT, _IDLE_SECONDS = 4, 300.0  # A model holds its unpacked layers in TMPDIR.


class _Recent:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.alive = weakref.WeakValueDictionary[tuple[Repository, str], Model]()
        self._used_at: dict[Model, float] = {}
        self._is_timing = False

    def keep(self, model: Model) -> None:
        with self.lock:
            self._used_at.pop(model, None)
            self._used_at = dict([*self._used_at.items(), (model, time.monotonic())][-_MOST_KEPT:])
            if not self._is_timing:
                self._drop_idle()

    def _drop_idle(self) -> None:
        with self.lock:
            oldest = time.monotonic() - _IDLE_SECONDS
            self._used_at = {model: at for model, at in self._used_at.items() if at > oldest}
            self._is_timing = bool(self._used_at)
            if self._is_timing:
                timer = threading.Timer(min(self._used_at.values()) - oldest, self._drop_idle)
                timer.daemon = True
                with contextlib.suppress(RuntimeError):  # No thread starts at exit.
                    timer.start()


@contextlib.contextmanager
def model_at(reference: Reference) -> Iterator[Model]:
    recent = current_context().shared(_Recent)
    with manifests.parsing():
        model = _find(recent, reference.repository, reference.target)
    try:
        yield model
    finally:
        recent.keep(model)


def _find(recent: _Recent, repository: Repository, target: str) -> Model:
    for depth in range(_MOST_INDEXES + 1):
        if model := recent.alive.get((repository, target)):
            return model
        try:
            digest, document = manifests.fetch(repository, target)
        except tfio.NotFoundError as error:
            if depth:
                raise tfio.DataLossError(f"its index lists {target}, which is gone") from error
            problem = f"{repository.name} has no tag or manifest {target}: {error.message}"
            raise tfio.NotFoundError(problem) from None
        if "manifests" not in document:
            model = recent.alive.get((repository, digest))
            model = model or Model(digest, manifests.layers_of(repository, document))
            with recent.lock:
                return recent.alive.setdefault((repository, digest), model)
        target = manifests.choose(document)
    raise tfio.ResourceExhaustedError(f"its indexes nest more than {_MOST_INDEXES} deep")
