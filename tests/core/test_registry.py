"""Registration, discovery through entry points, and the defaults of optional operations."""

import logging
import pickle
import sys
import textwrap
import uuid

import pytest

import tfio
from tests.support.files import read, run_python, write
from tfio.core.errors import ERROR_FOR_CODE
from tfio.core.location import resolve
from tfio.plugin import Capability, Filesystem, Plugin, RandomAccessFile, Scheme, Stat


class Greeting(RandomAccessFile):
    size = 5

    def read_into(self, offset, buffer):
        buffer[0] = b"hello"[offset]  # Short reads are allowed.
        return 1


class Greetings(Filesystem):
    def stat(self, path):
        return Stat(5)

    def open_read(self, path):
        return Greeting()


def scheme(filesystem=Greetings, **changes):
    name = changes.pop("name", f"s{uuid.uuid4().hex}")
    return Scheme(name, filesystem, **{"random_access_file": Greeting, **changes})


def test_a_read_only_plugin_is_three_functions():
    mine = scheme(name=f"My.Store{uuid.uuid4().hex}")
    tfio.register(Plugin("mine", [mine]))
    assert mine.name.lower() in tfio.schemes()
    uri = f"{mine.name.upper()}://x"
    assert read(uri) == bytes(resolve(uri).filesystem.open_region("/").data()) == b"hello"
    with pytest.raises(tfio.UnimplementedError, match="read-only"):
        tfio.open(uri, "w")


class FailsToStart(Greetings):
    def __init__(self):
        raise PermissionError("no licence")


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (scheme(type("T", (Greetings,), {"abi": 1})), tfio.FailedPreconditionError, "ABI 1"),
        (
            scheme(random_access_file=type("T", (Greeting,), {"abi": 7})),
            tfio.FailedPreconditionError,
            "random_access_file table has ABI 7",
        ),
        (scheme(Filesystem), tfio.FailedPreconditionError, "required operation stat"),
        (scheme(random_access_file=RandomAccessFile), tfio.FailedPreconditionError, "read_into"),
        (scheme(random_access_file=None), tfio.FailedPreconditionError, "no random_access_file"),
        (scheme(None), tfio.FailedPreconditionError, "subclass"),
        (scheme(capabilities=[Capability.WRITE]), tfio.FailedPreconditionError, "no open_write"),
        (scheme(capabilities=["atomic_rename"]), tfio.FailedPreconditionError, "no rename_file"),
        (
            scheme(capabilities=["exclusive_create"]),
            tfio.FailedPreconditionError,
            "takes no condition",
        ),
        (scheme(capabilities=["safe_append"]), tfio.FailedPreconditionError, "no open_append"),
        (scheme(capabilities=["fly"]), tfio.FailedPreconditionError, "'fly'"),
        (scheme(name="my_store"), tfio.InvalidArgumentError, "not a scheme name"),
        (scheme(name="S3"), tfio.AlreadyExistsError, "already taken"),
        (scheme(name=""), tfio.AlreadyExistsError, "already taken"),
        (scheme(name="twice", aliases=["TWICE"]), tfio.AlreadyExistsError, "already taken"),
        (scheme(FailsToStart), tfio.PermissionDeniedError, "no licence"),
    ],
)
def test_one_bad_scheme_refuses_the_whole_plugin(bad, error, message):
    good = scheme()
    with pytest.raises(error, match=message):
        tfio.register(Plugin("mixed", [good, bad]))
    assert good.name not in tfio.schemes()


def test_plain_paths_cannot_be_taken_before_their_first_use():
    code = "from tfio.plugin import *\nclass F(Filesystem): stat = print\n"
    finished = run_python(code + "tfio.register(Plugin('thief', [Scheme('', F)]))")
    assert "AlreadyExistsError" in finished.stderr


def serving(content, name, **changes):
    """A remote, versioned plugin, so that its blocks are cached."""

    class File(RandomAccessFile):
        size, version = len(content), "1"

        def read_into(self, offset, buffer):
            buffer[:] = content[offset : offset + len(buffer)]
            return len(buffer)

    class Files(Greetings):
        def open_read(self, path):
            return File()

    changes |= {"random_access_file": File, "capabilities": [Capability.REMOTE]}
    return Plugin(name, [scheme(Files, name=name, **changes)])


def test_a_replacement_serves_no_cached_block_and_leaves_open_files_working():
    def middle(file):
        file.seek(3 << 20)
        return file.read(3)

    tfio.register(serving(b"old" * (2 << 20), "mine", aliases=["alias"]))
    with tfio.open("mine://f", "rb") as old:
        assert middle(old) == b"old"
        with pytest.raises(tfio.AlreadyExistsError, match="replace=True"):
            tfio.register(serving(b"", "mine"))
        tfio.register(serving(b"new" * (2 << 20), "mine"), replace=True)
        for name in ("mine", "alias"):
            with tfio.open(f"{name}://f", "rb") as new:
                assert middle(new) == b"new"
        tfio.unregister("ALIAS")
        assert not {"mine", "alias"} & set(tfio.schemes())
        old.seek(0)
        assert old.read() == b"old" * (2 << 20)
    with pytest.raises(tfio.UnimplementedError, match="no plugin serves mine://"):
        read("mine://f")


@pytest.mark.parametrize("root", ["local", "memory", "s3"], indirect=True)
def test_unregistering_a_replacement_restores_the_built_in_plugin_with_its_files(root):
    write(uri := f"{root}/f", b"built in")
    name = resolve(uri).mount.scheme.name
    with tfio.open(f"{root}/open", "wb") as writer:
        tfio.register(serving(b"mine", name), replace=True)
        writer.write(b"late")
    assert read(uri) == b"mine"
    tfio.unregister(name)
    assert (read(uri), read(f"{root}/open")) == (b"built in", b"late")


@pytest.mark.parametrize(("replaced", "served"), [("s3", "True True"), ("s3a", "False True")])
def test_aliases_follow_a_scheme_that_was_never_loaded_but_not_the_reverse(replaced, served):
    finished = run_python(
        "from tfio.plugin import *\nfrom tfio.core.location import resolve\n"
        "class F(Filesystem): stat = print\n"
        f"tfio.register(Plugin('mine', [Scheme({replaced!r}, F)]), replace=True)\n"
        "print(*(type(resolve(name + '://b/k').filesystem) is F for name in ('s3', 's3a')))"
    )
    assert finished.stdout.strip() == served, finished.stderr


def test_a_replacement_that_fails_changes_nothing():
    tfio.register(serving(b"old", "mine"))
    with pytest.raises(tfio.PermissionDeniedError):
        tfio.register(Plugin("new", [scheme(name="mine"), scheme(FailsToStart)]), replace=True)
    assert read("mine://f") == b"old"


def test_only_what_was_registered_in_code_can_be_unregistered():
    with pytest.raises(tfio.FailedPreconditionError, match="installed plugin"):
        tfio.unregister("s3")
    with pytest.raises(tfio.NotFoundError, match="'s4' is not registered"):
        tfio.unregister("s4")


def test_another_api_number_is_only_a_warning(caplog):
    newer = scheme(type("T", (Greetings,), {"api": 9}))
    with caplog.at_level(logging.WARNING):
        tfio.register(Plugin("newer", [newer]))
    assert "API 9" in caplog.text
    assert read(f"{newer.name}://x") == b"hello"


def test_an_unknown_scheme_is_an_error_that_lists_the_known_ones():
    for function in (tfio.exists, tfio.glob):
        with pytest.raises(tfio.UnimplementedError, match=r"no plugin serves s4://.*s3, s3a"):
            function("s4://bucket/key")


def test_an_unknown_scheme_names_the_extra_only_where_fsspec_is_missing(monkeypatch):
    with pytest.raises(tfio.UnimplementedError) as installed:
        tfio.exists("s4://bucket/key")
    assert "pip install" not in str(installed.value)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(tfio.UnimplementedError, match=r"s3a.*pip install 'tfio\[fsspec\]'"):
        tfio.exists("s4://bucket/key")


def test_importing_tfio_loads_no_plugin_and_no_heavy_library():
    finished = run_python("import sys; tfio.schemes(); print(*sys.modules)")
    heavy = {"tfio_plugins", "botocore", "pyarrow", "tensorflow", "numpy", "fsspec"}
    assert "tfio" in finished.stdout.split()
    assert not heavy & set(finished.stdout.split())


def test_a_broken_installed_plugin_breaks_only_itself(tmp_path):
    (tmp_path / "broken-1.0.dist-info").mkdir()
    (tmp_path / "broken-1.0.dist-info/METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (tmp_path / "broken-1.0.dist-info/entry_points.txt").write_text("[tfio.plugins]\nbad = bad:p\n")
    (tmp_path / "bad.py").write_text("raise FileNotFoundError('libbad.so')")
    code = f"""
        import sys; sys.path.append({str(tmp_path)!r})
        print("bad" in tfio.schemes(), tfio.isdir("memory://"))
        tfio.exists("bad://x")
    """
    finished = run_python(textwrap.dedent(code))
    assert finished.stdout == "True True\n"
    assert "(broken 1.0) failed to load: FileNotFoundError: libbad.so" in finished.stderr


def test_a_missing_extra_names_the_command_that_installs_it():
    finished = run_python("import sys; sys.modules['botocore'] = None; tfio.exists('s3://b/k')")
    assert "pip install 'tfio[s3]'" in finished.stderr


@pytest.mark.parametrize("kind", ERROR_FOR_CODE.values())
def test_errors_are_public_and_pickle(kind):
    error = pickle.loads(pickle.dumps(kind("why", "s3://b/k")))
    assert (type(error), str(error)) == (getattr(tfio, kind.__name__), "s3://b/k: why")
