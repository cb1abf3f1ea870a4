"""The line in docs/adapters.md that gives s3:// to tfio in libraries that build on fsspec."""

import re
import sys
from importlib.machinery import PathFinder

import fsspec
import pytest
import s3fs
from etils import epath
from upath import UPath

import tfio
from tests.support import needs, servers
from tests.support.files import read, run_python, tree
from tfio_plugins import adapters

pytestmark = pytest.mark.integration

PAGE = (needs.ROOT / "docs" / "adapters.md").read_text()
(THE_LINE,) = re.findall(r"(?m)^fsspec\.register_implementation\(.*", PAGE)
PANDAS = """
import fsspec, pandas
from tfio_plugins import adapters
{line}
frame = pandas.DataFrame(dict(step=[1, 2], loss=[1.0, 0.5]))
frame.to_csv("s3://{path}/t.csv.gz", index=False)
assert pandas.read_csv("s3://{path}/t.csv.gz").equals(frame)
frame.to_parquet("{path}/t.parquet", filesystem=fsspec.filesystem("s3"))
assert pandas.read_parquet("{path}/t.parquet", filesystem=fsspec.filesystem("s3")).equals(frame)

tfio.configure("s3", access_key="nobody", secret_key="wrong-secret")
try:
    pandas.read_csv("s3://{path}/t.csv.gz")
except tfio.PermissionDeniedError:
    print("denied")
"""


@pytest.fixture
def root(minio_root):
    """Only tfio has the right secret, so nothing works through s3fs."""
    with pytest.MonkeyPatch.context() as patch:
        tfio.configure("s3", secret_key=servers.SECRET_KEY, access_key=servers.ACCESS_KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
        before = fsspec.get_filesystem_class("s3")
        exec(THE_LINE, {"fsspec": fsspec, "adapters": adapters})
        yield minio_root
        fsspec.register_implementation("s3", before, clobber=True)


def test_pandas(minio_root):
    if not PathFinder.find_spec("pandas", [*sys.path, needs.FRAMEWORKS]):
        needs.missing("pandas is not installed")
    opening = f"import sys; sys.path.append({needs.FRAMEWORKS!r}); sys.modules['s3fs'] = None"
    done = run_python(opening + PANDAS.format(line=THE_LINE, path=minio_root.removeprefix("s3://")))
    assert done.stdout == "denied\n", done.stderr
    assert sorted(tree(minio_root)) == ["t.csv.gz", "t.parquet"]


@pytest.mark.parametrize("kind", [UPath, epath.Path], ids=["upath", "etils"])
def test_paths(root, kind, monkeypatch):
    monkeypatch.setenv("EPATH_USE_TF", "0")
    folder = kind(root) / "run"
    folder.mkdir(parents=True)
    (folder / "a.txt").write_text("text")
    (folder / "b.bin").write_bytes(b"bytes")
    assert (folder / "a.txt").read_text() == "text"
    assert folder.is_dir()
    assert not (folder / "absent").exists()
    assert sorted(child.name for child in folder.iterdir()) == ["a.txt", "b.bin"]
    assert [str(match) for match in folder.glob("*.txt")] == [f"{root}/run/a.txt"]
    (folder / "a.txt").copy(folder / "copied")
    (folder / "b.bin").rename(folder / "moved")
    (folder / "a.txt").unlink()
    assert tree(root) == {"run/copied": b"text", "run/moved": b"bytes"}


def test_s3fs_can_still_be_the_backend(root):
    tfio.configure("s3", backend="s3fs")
    UPath(f"{root}/f").write_bytes(b"through both")
    assert read(f"{root}/f") == b"through both"


def test_storage_options_are_refused_and_not_shown(root):
    with pytest.raises(tfio.InvalidArgumentError, match=r"\['secret'\]; use tfio.conf") as raised:
        fsspec.open(f"{root}/f", "wb", secret="hunter2")
    assert "hunter2" not in str(raised.value)


def test_fsspecs_configuration_may_tune_but_not_encrypt(root, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"default_block_size": 1})
    assert not fsspec.filesystem("s3").exists(f"{root}/f")
    fsspec.config.conf["s3"]["s3_additional_kwargs"] = {"ServerSideEncryption": "aws:kms"}
    with pytest.raises(tfio.InvalidArgumentError, match=r"configuration.*s3_additional_kwargs"):
        fsspec.open(f"{root}/f", "wb")


def test_beside_s3fs_only_explicit_options_count(minio_root, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": "for s3fs", "anon": True})
    fs = adapters.to_fsspec("s3")
    assert not fs.exists(f"{minio_root}/f")
    with pytest.raises(tfio.InvalidArgumentError, match="key"):
        type(fs)(key="another")


def test_anon_must_agree_with_the_settings(root):
    with pytest.raises(PermissionError, match="anonymous=True"):
        fsspec.filesystem("s3", anon=True).pipe(f"{root}/f", b"signed")
    fsspec.filesystem("s3", anon=False).pipe(f"{root}/g", b"signed")
    assert tree(root) == {"g": b"signed"}
    tfio.configure("s3", anonymous=True)
    with pytest.raises(PermissionError) as raised:
        fsspec.filesystem("s3", anon=True).cat(f"{root}/g")
    assert "not honoured" not in str(raised.value)  # The server's own denial.


def keys(details, *names):
    return [details[name] for name in ("name", "size", "type", *names)]


CALLS = {
    "ls": lambda fs, top: fs.ls(top),
    "ls of a file": lambda fs, top: fs.ls(f"{top}/a"),
    "ls of nothing": lambda fs, top: fs.ls(f"{top}/none"),
    "listdir": lambda fs, top: sorted(keys(each, "Key", "Size") for each in fs.listdir(top)),
    "info": lambda fs, top: keys(fs.info(f"{top}/a"), "ETag"),
    "time": lambda fs, top: fs.info(f"{top}/a")["LastModified"] == fs.modified(f"{top}/a"),
    "find": lambda fs, top: [fs.find(top), fs.find(top, prefix="d"), fs.find(top, maxdepth=1)],
    "glob": lambda fs, top: [fs.glob(f"{top}/*"), fs.glob(f"{top}/**/c")],
    "walk": lambda fs, top: list(fs.walk(top)),
    "du": lambda fs, top: fs.du(top, total=False),
    "cat": lambda fs, top: [fs.cat(f"{top}/d/[bc]", start=1), fs.cat_file(f"{top}/a", start=-2)],
    "file": lambda fs, top: [(file := fs.open(f"{top}/a")).path, file.size, file.read()],
    "makedirs again": lambda fs, top: [fs.makedirs(f"{top}/d"), fs.mkdir(f"{top}/d")],
    "touch": lambda fs, top: fs.touch(f"{top}/a", truncate=False),
    "rm of nothing": lambda fs, top: bool(fs.rm(f"{top}/none") and None),
    "rm of no tree": lambda fs, top: fs.rm(f"{top}/none", recursive=True),
    "rm of files": lambda fs, top: bool(fs.rm(f"{top}/d/*") and None),
    "rm of all": lambda fs, top: bool(fs.rm(f"{top}/d/**", recursive=True) and None),
    "no marker stays": lambda fs, top: [
        fs.cp(f"{top}/a", f"{top}/new/a"),
        fs.rm_file(f"{top}/new/a"),
        fs.exists(f"{top}/new"),
    ],
    "mv": lambda fs, top: fs.mv(f"{top}/a", f"{top}/done/"),
    "cp of a tree": lambda fs, top: fs.cp(f"{top}/d", f"{top}/done/", recursive=True),
    "cp of its contents": lambda fs, top: fs.cp(f"{top}/d/", top, recursive=True),
    "mv of a pattern": lambda fs, top: fs.mv(f"{top}/d/[bc]", f"{top}/done"),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_does_what_it_does_with_s3fs(minio_root, call):
    def outcome(fs, folder):
        top = f"{minio_root}/{folder}".removeprefix("s3://")
        for name in ("a", "d/b", "d/c", "d/e/c"):
            with tfio.open(f"s3://{top}/{name}", "w") as file:  # with no directory markers
                file.write(name * 3)
        try:
            result = CALLS[call](fs, top)
        except (OSError, ValueError) as error:
            kinds = (FileNotFoundError, FileExistsError, ValueError)
            result = [isinstance(error, kind) for kind in kinds]
        return repr(result).replace(top, ""), tree(f"s3://{top}")

    theirs = s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
    assert outcome(adapters.to_fsspec("s3"), "ours") == outcome(theirs, "theirs")
