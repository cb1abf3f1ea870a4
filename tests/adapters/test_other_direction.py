"""tfio's schemes in the hands of pyarrow and fsspec users."""

import pickle
import sys

import pyarrow
import pyarrow.dataset
import pyarrow.parquet
import pytest
from fsspec.implementations.local import LocalFileSystem
from pyarrow.fs import FileSelector, FileType

import tfio
from tests.adapters.conftest import mount
from tests.native.build import posix_library
from tests.support import forks
from tests.support.files import read, tree, write
from tests.support.needs import ROOT
from tfio_plugins.adapters import to_fsspec, to_pyarrow

TABLE = pyarrow.table({"part": ["a", "a", "b"], "n": [1, 2, 3]})


@pytest.fixture
def posix_root(tmp_path):
    tfio.load_library(posix_library())
    return f"posix://{tmp_path}"


@pytest.fixture(params=["posix", "memory", "s3"])
def root(request):
    return request.getfixturevalue(f"{request.param}_root")


def test_a_partitioned_dataset_round_trips(root):
    scheme, _, path = root.partition("://")
    options = {"format": "parquet", "filesystem": pickle.loads(pickle.dumps(to_pyarrow(scheme)))}
    pyarrow.dataset.write_dataset(TABLE, path, partitioning=["part"], **options)
    assert sorted(tree(root)) == ["a/part-0.parquet", "b/part-0.parquet"]
    dataset = pyarrow.dataset.dataset(path, partitioning=["part"], **options)
    assert dataset.to_table().select(["part", "n"]).sort_by("n") == TABLE


def test_the_example_reads_parquet_through_the_c_plugin():
    example = ROOT / "examples" / "parquet_through_c_plugin.py"
    printed = forks.PYTHON.run(example, posix_library(), check=True).stdout
    assert printed == "{'step': [2, 3], 'loss': [0.5, 0.25]}\n"


def test_without_fsspec_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(tfio.UnimplementedError, match=r"pip install 'tfio\[fsspec\]'"):
        to_fsspec("memory")


def test_pyarrows_file_operations(root):
    scheme, _, path = root.partition("://")
    fs = to_pyarrow(scheme)
    write(f"{root}/d/f", b"1")
    with fs.open_append_stream(f"{path}/d/f") as stream:
        stream.write(b"2")
    fs.copy_file(f"{path}/d/f", f"{path}/copy")
    fs.move(f"{path}/copy", f"{path}/moved")
    listed = fs.get_file_info(FileSelector(path))
    assert {i.path: i.size for i in listed} == {f"{path}/d": None, f"{path}/moved": 2}
    assert fs.get_file_info(f"{path}/copy").type == FileType.NotFound
    assert fs.get_file_info(FileSelector(f"{path}/none", allow_not_found=True)) == []
    with pytest.raises(NotADirectoryError):
        fs.delete_dir(f"{path}/moved")
    fs.delete_dir_contents(f"{path}/d")
    fs.delete_dir_contents(f"{path}/none", missing_dir_ok=True)
    assert tree(root) == {"moved": b"12"}


def test_fsspecs_file_operations(root):
    fs = pickle.loads(pickle.dumps(to_fsspec(root.partition("://")[0])))
    path = root.partition("://")[2]
    fs.makedirs(f"{root}/d", exist_ok=True)
    fs.pipe({f"{root}/d/{name}": name.encode() for name in ("a1", "a[1]", "b")})
    assert fs.cat_file(f"{root}/d/a[1]", start=-3, end=-1) == b"[1"
    assert fs.glob(f"{root}/d/a?") == [f"{path}/d/a1"]
    assert fs.du(root) == 7
    fs.rm(f"{root}/d/a[1]")
    fs.cp(f"{root}/d", f"{root}/e", recursive=True)
    fs.mv(f"{root}/e/b", f"{root}/d/a[1]")
    fs.rm(f"{root}/e/*")
    assert tree(root) == {"d/a1": b"a1", "d/b": b"b", "d/a[1]": b"b"}
    with fs.open(f"{root}/t.parquet", "wb") as file:
        pyarrow.parquet.write_table(TABLE, file)
    assert pyarrow.parquet.read_table(f"{path}/t.parquet", filesystem=fs) == TABLE


@pytest.mark.parametrize("mode", ["wb", "w"])
def test_an_exception_in_an_fsspec_write_keeps_the_old_content(posix_root, mode):
    write(f"{posix_root}/f", b"old")
    with pytest.raises(KeyError), to_fsspec("posix").open(f"{posix_root}/f", mode) as file:
        file.write(b"half" if mode == "wb" else "half")
        raise KeyError
    assert read(f"{posix_root}/f") == b"old"


@pytest.mark.parametrize("mode", ["wb", "w", "ab"])
def test_parents_are_made_only_with_auto_mkdir(tmp_path, mode):
    with pytest.raises(FileNotFoundError):
        to_fsspec("file").open(f"{tmp_path}/a/b/f", mode)
    fs = pickle.loads(pickle.dumps(to_fsspec("file", auto_mkdir=True)))
    with pytest.raises(FileNotFoundError):
        fs.open(f"{tmp_path}/a/b/f")
    assert not (tmp_path / "a").exists()
    fs.open(f"{tmp_path}/a/b/f", mode).close()
    assert (tmp_path / "a/b/f").is_file()


def test_errors_reach_them_as_errors(minio_root, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    fs = to_fsspec("s3")
    for ask in (fs.exists, fs.isdir, fs.isfile, fs.find, to_pyarrow("s3").get_file_info):
        with pytest.raises(PermissionError):
            ask(minio_root.removeprefix("s3://"))


@pytest.mark.parametrize("convert", [to_fsspec, to_pyarrow])
def test_an_unknown_scheme_is_refused_at_once(convert):
    with pytest.raises(tfio.InvalidArgumentError, match="not one of tfio's schemes"):
        convert("s3://bucket")


def test_rmdir_spares_a_file_that_arrives_after_it_has_looked(tmp_path):
    class Racing(LocalFileSystem):
        def ls(self, path, **options):
            found = super().ls(path, **options)
            (tmp_path / "d" / "late").write_bytes(b"kept")
            return found

    (tmp_path / "d").mkdir()
    with pytest.raises(tfio.FailedPreconditionError):
        to_fsspec(mount(Racing())).rmdir(f"{tmp_path}/d")
    assert (tmp_path / "d" / "late").read_bytes() == b"kept"
