"""Checks what TensorFlow reads of a published version against its manifest."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager

from tfio.bridge.helper.operations import OpenReader, Wrapper
from tfio.core import uri as uris
from tfio.formats.bundle import SHARD_SUFFIX
from tfio.tensors.published import checking
from tfio.writing import markers

_IN_SAVED_MODEL = re.compile(r"/[0-9]+/(assets(\.extra)?/.*|[^/]*\.pb)\Z", re.DOTALL)


def checking_model_file(uri: str) -> AbstractContextManager[object]:
    """Training data often lies in numbered folders too, and must cost no further request.

    A checkpoint's shard needs no check, as TensorFlow has its checksums from the checked index.
    """
    is_of_model = bool(_IN_SAVED_MODEL.search(uri) or markers.all_models([uris.basename(uri)]))
    return checking(uri, enabled=is_of_model and not SHARD_SUFFIX.search(uri))


class Manifests(Wrapper):
    def open_read(self, uri: str) -> OpenReader:
        with checking_model_file(uri):
            return self.inner.open_read(uri)
