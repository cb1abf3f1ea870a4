"""`ok` lets no warning pass but the one that moto earns."""

import pytest

from tests.cli.running import ok
from tests.support.files import write
from tfio.plugin import Context


def copy_over_a_file_without_conditions(root, tmp_path, monkeypatch):
    write(f"{root}/file", b"old")
    write(f"{tmp_path}/file", b"new")
    monkeypatch.setenv("TFIO_S3_CONDITIONAL_WRITES", "false")
    with Context():  # It is said once in each.
        return ok("cp", tmp_path / "file", f"{root}/file")


def test_the_warning_about_conditions_passes_on_moto(moto_root, tmp_path, monkeypatch):
    result = copy_over_a_file_without_conditions(moto_root, tmp_path, monkeypatch)
    assert "does not enforce conditions" in result.err


def test_it_fails_on_another_server(minio_root, tmp_path, monkeypatch):
    with pytest.raises(AssertionError):
        copy_over_a_file_without_conditions(minio_root, tmp_path, monkeypatch)
