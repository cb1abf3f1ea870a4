"""How commands start and end, and what may reach the terminal."""

import contextlib
import fcntl
import os
import pty
import signal
import struct
import subprocess
import termios
import threading

import numpy
import pytest

import tfio
from tests.cli.running import PROGRAM, fails, ok, run
from tests.formats.matrix import quick_on
from tests.support.files import write
from tests.support.proxy import Stall, s3_error
from tfio.cli import output
from tfio.cli.main import main

NASTY = "a\x1b[2J\n\r\x9b\u202eb"


def test_help_lists_every_command():
    listed = ok("--help").out
    for name in ("inspect", "verify", "new-plugin", "conformance", "run", "config"):
        assert f"\n  {name} " in listed


@pytest.mark.parametrize("command", ["inspect", "ls", "cat", "rm", "verify"])
def test_a_missing_path_is_one_line(command, tmp_path):
    assert str(tmp_path / "absent") in fails(command, tmp_path / "absent")


def test_usage_errors_are_one_line():
    assert "tfio ls --help" in fails("ls", "--bogus")
    assert "bogus" in fails("bogus")
    assert "no plugin serves" in fails("ls", "bogus://a")


def test_a_bug_is_one_line_and_verbose_shows_where(monkeypatch):
    monkeypatch.setattr("tfio.io.files.stat", lambda _: {}["key"])
    assert "KeyError" in fails("ls")
    assert "Traceback" in run("--verbose", "ls").err


def test_control_characters_never_come_out_raw(tmp_path):
    tfio.save_checkpoint(tmp_path / NASTY / "a", {NASTY: 1.0, NASTY + "s": b"text"})
    tfio.save_checkpoint(tmp_path / "b", {NASTY: 2.0})
    (tmp_path / os.fsdecode(b"latin\xe9")).touch()
    for arguments in [
        ("ls", "-rl", tmp_path),
        ("ls", "--json", tmp_path),
        ("inspect", tmp_path / NASTY),
        ("verify", tmp_path / NASTY),
        ("diff", tmp_path / NASTY, tmp_path / "b"),
        ("convert", tmp_path / NASTY, tmp_path / "c.npz"),
        ("cat", tmp_path / NASTY / "absent"),
    ]:
        result = run(*arguments)
        text = result.out + result.err
        assert "[2J\\n\\r" in text and text.replace("\n", "").isprintable(), arguments


def test_secrets_in_urls_are_hidden(http_server, tmp_path):
    tfio.save_checkpoint(tmp_path / "a", {"w": 1.0})
    ok("convert", tmp_path / "a", tmp_path / "a.safetensors")
    url = http_server(tmp_path)
    assert "hunter2" not in fails("cat", f"{url}/absent?sig=hunter2")
    for flags in ([], ["--json"]):
        shown = ok("inspect", f"{url}/a.safetensors?sig=hunter2", *flags).out
        assert "a.safetensors" in shown and "hunter2" not in shown
    assert "hunter2" not in ok("ls", f"{url}/a.safetensors?sig=hunter2").out


def test_a_closed_pipe_ends_quietly(tmp_path):
    (tmp_path / "big").write_bytes(bytes(1 << 20))
    for arguments in (["cat", tmp_path / "big"], ["ls", tmp_path]):
        reading, writing = os.pipe()
        os.close(reading)
        done = subprocess.run([*PROGRAM, *arguments], stdout=writing, stderr=subprocess.PIPE)
        os.close(writing)
        assert (done.returncode, done.stderr) == (141, b"")


def test_a_full_disk_under_the_output_is_an_error(tmp_path):
    (tmp_path / "a").touch()
    with open("/dev/full", "w") as full:
        done = subprocess.run([*PROGRAM, "ls", tmp_path], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"tfio: No space left on device\n")


def test_ctrl_c_ends_quietly_and_aborts_the_uploads(proxy, tmp_path):
    for name in "ab":
        with open(tmp_path / name, "wb") as file:
            file.truncate(400 << 20)
    uploading, interrupted = threading.Event(), threading.Event()

    def rule(request):
        if "partNumber" in request.query:
            uploading.set()
            interrupted.wait(60)

    proxy.rule = rule
    child = subprocess.Popen(
        [*PROGRAM, "cp", "-r", tmp_path, proxy.root],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert uploading.wait(60)
    child.send_signal(signal.SIGINT)
    interrupted.set()
    assert (child.communicate()[1], child.returncode) == (b"", 130)
    begun = {r.path for r in proxy.log if "partNumber" in r.query}
    assert begun <= {r.path for r in proxy.log if r.method == "DELETE" and "uploadId" in r.query}
    assert not tfio.exists(proxy.root)


@pytest.mark.parametrize("command", ["cp", "verify", "diff", "convert"])
def test_progress_shows_only_on_a_terminal(command, tmp_path, monkeypatch):
    monkeypatch.setattr("tfio.cli.progress._QUIET_SECONDS", 0)
    source = tfio.save_checkpoint(tmp_path / "a", {"w": numpy.ones(1000)})
    second = {"verify": [], "diff": [source]}.get(command, [tmp_path / "b"])
    assert ok(command, source, *second).err == ""

    screen, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with open(device, "w") as terminal, open(screen, "rb", 0) as shown:
        with contextlib.redirect_stderr(terminal):
            assert main([command, source, *map(str, second)]) == 0
        assert b"B/s" in shown.read(4096)


def test_an_outage_is_not_reported_as_damage_or_a_difference(proxy):
    prefix = tfio.save_checkpoint(f"{proxy.root}/a", {"w": numpy.ones(3)})
    tfio.configure(deadline=0.3)
    for fault in (s3_error(403, "AccessDenied"), s3_error(503, "SlowDown"), Stall()):
        proxy.rule = lambda request, fault=fault: fault if ".data-" in request.path else None
        fails("verify", prefix)
        fails("diff", prefix, prefix)


@quick_on("local", "s3")
def test_ls(root):
    write(f"{root}/d/a [1]#.txt", b"12345")
    write(f"{root}/d/sub/b", b"")
    assert ok("ls", f"{root}/d").out == "a [1]#.txt\nsub/\n"
    assert ok("ls", "-r", f"{root}/d/").out == "a [1]#.txt\nsub/\nsub/b\n"
    assert ok("ls", "-l", f"{root}/d/a [1]#.txt").out.startswith("5  20")
    rows = [(r["name"], r["is_directory"], r["size"]) for r in ok("ls", f"{root}/d", "--json").json]
    assert rows == [("a [1]#.txt", False, 5), ("sub", True, None)]


@quick_on("s3")
def test_cat(root):
    content = numpy.random.default_rng(0).bytes(3 << 20)
    write(f"{root}/a", content)
    write(f"{root}/b", b"\r\n\x1b")
    assert ok("cat", f"{root}/a", f"{root}/b").raw == content + b"\r\n\x1b"


def test_config_names_sources_and_hides_secrets(monkeypatch):
    monkeypatch.setenv("TFIO_CONCURRENCY", "7")
    monkeypatch.setenv("AZURE_STORAGE_KEY", "aHVudGVyMg==")
    tfio.configure("s3://mine", deadline=3)
    everything = run("config", "--json").json
    assert everything["all schemes"]["concurrency"] == {"value": 7, "source": "TFIO_CONCURRENCY"}
    assert everything["az://"]["account_key"] == {"value": "***", "source": "AZURE_STORAGE_KEY"}
    assert "s3://" in everything and "s3a://" not in everything
    assert "aHVud" not in run("config").out
    assert ok("config", "s3://mine/a/b", "--json").json["s3://mine"]["deadline"]["value"] == 3
    assert ok("config", "s3", "--json").json["s3://"]["deadline"]["source"] == "default"
    monkeypatch.setenv("TFIO_CONCURRENCY", "many")
    assert "TFIO_CONCURRENCY" in fails("config")


def test_sizes():
    shown = [output.size(n) for n in (0, 999, 1000, 999_999, 1_040_000_000, 10**16)]
    assert shown == ["0 B", "999 B", "1.0 kB", "1.0 MB", "1.0 GB", "10000.0 TB"]


def test_an_empty_folder_option_does_not_clear_the_default_cache(tmp_path):
    tfio.configure(disk_cache=tmp_path / "cache")
    assert "--folder is empty" in fails("cache", "clear", "--folder", "")
