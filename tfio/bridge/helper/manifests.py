"""Checks what TensorFlow reads of a published version against its manifest."""

from __future__ import annotations

import re

from tfio.bridge.helper.operations import OpenReader, Wrapper
from tfio.core import uri as uris
from tfio.formats.bundle import SHARD_SUFFIX
from tfio.tensors.published import checking
from tfio.writing import markers

_IN_SAVED_MODEL = re.compile(r"/[0-9]+/(assets(\.extra)?/.*|[^/]*\.pb)\Z", re.DOTALL)


def is_checked(uri: str) -> bool:
    """Training data often lies in numbered folders too, and must cost no further request.

    A checkpoint's shard needs no check, as TensorFlow has its checksums from the checked index.
    """
    is_of_model = bool(_IN_SAVED_MODEL.search(uri) or markers.all_models([uris.basename(uri)]))
    return is_of_model and not SHARD_SUFFIX.search(uri)


class Manifests(Wrapper):
    def open_read(self, uri: str) -> OpenReader:
        with checking(uri, enabled=is_checked(uri)):
            return self.inner.open_read(uri)
