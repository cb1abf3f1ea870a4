"""Getting a model from a bucket to a server. Imports are not timed."""

import importlib
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import tfio
from benchmarks.ours import _import_everything
from benchmarks.peers import Work, _after_download, started_tensorflow, tensorflow_reader
from tests.versions.signing import TEAM

# kserve-storage and gcsfs need different versions of google-cloud-storage.
_INSTALLED_APART = Path(__file__).parents[1] / ".tools" / "kserve"


def _scratch() -> tempfile.TemporaryDirectory[str]:
    os.sync()  # Or this contender would wait for what the last one left unwritten.
    return tempfile.TemporaryDirectory()


def mirror(base: str) -> Work:
    from tfio.versions.mirror import Mirror

    _import_everything()
    folder = _scratch()

    def work() -> None:
        report = Mirror(base, folder.name, keep=1).poll()
        assert report.added and not report.error, report

    return work


def mirror_update(base: str) -> Work:
    """From version 1 to version 2."""
    from tfio.versions.mirror import Mirror

    folder = _scratch()
    tfio.withdraw(f"{base}/2")
    try:
        assert Mirror(base, folder.name, keep=1).poll().added == ["1"]
    finally:
        tfio.reinstate(f"{base}/2")
    before = tfio.stats().bytes_read

    def work() -> object:
        assert Mirror(base, folder.name, keep=1).poll().added == ["2"]
        return SimpleNamespace(figures={"bytes_read": tfio.stats().bytes_read - before})

    return work


def signed_load(version: str) -> Work:
    importlib.import_module("tfio.versions.signing.view")
    _import_everything()
    return lambda: tfio.load_checkpoint(tfio.verified(version, TEAM.public))


def download_verify_and_read(version: str) -> Work:
    import model_signing

    started_tensorflow()
    keys = _scratch()

    def use(folder: str) -> object:
        _, public = TEAM.saved_in(Path(keys.name))
        verifier = model_signing.verifying.Config().use_elliptic_key_verifier(public_key=public)
        verifier.verify(folder, f"{folder}/model.sig")
        return tensorflow_reader(f"{folder}/variables/variables")()

    return _after_download(version, use)


def kserve_storage(uri: str) -> Work:
    """KServe's storage initializer, which neither verifies nor syncs what it downloads."""
    sys.path.append(str(_INSTALLED_APART))
    from kserve_storage import Storage

    importlib.import_module("boto3")
    folder = _scratch()
    return lambda: Storage.download(uri, folder.name)
