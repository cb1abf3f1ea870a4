"""Python processes that start in milliseconds, as forks of one that has done the slow imports.

    done = forks.PYTHON.run("-m", "tfio", "ls", uri)
    done = forks.TENSORFLOW.run("-c", "import tensorflow as tf; ...", check=True)
    with forks.PYTHON.start("script.py") as process: ...

Each is a process of its own, in a session of its own: it can be killed or interrupted, and exits
as a script does. It gets the test's current environment and can import `tests`. A test of what
happens at start or at import needs a real interpreter: see `files.run_python`.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.waiting import TIME_LIMIT

_HERE = Path(__file__).resolve().parent


class Process:
    """The commonly used part of `subprocess.Popen`. The end of a `with` block kills it."""

    def __init__(self, arguments, reports):
        self.args, self._reports = arguments, reports
        self.stdin = self.stdout = self.stderr = self.returncode = None
        self.pid = int(reports.readline() or sys.exit("the fork server has ended"))

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=TIME_LIMIT):
        if self.returncode is None:
            if not select.select([self._reports], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = int(self._reports.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()
        for stream in filter(None, [self.stdin, self.stdout, self.stderr, self._reports]):
            with contextlib.suppress(BrokenPipeError):
                stream.close()


class ForkServer:
    """Started at its first use, and ends with this process. `imports` must start no thread."""

    def __init__(self, imports):
        self._imports = f"import sys; sys.path.append({str(_HERE.parents[1])!r})\n{imports}"
        self._requests = self._server = None

    def _connection(self):
        if self._server is None or self._server.poll() is not None:
            self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            command = [sys.executable, "-P", _HERE / "fork_server.py", self._imports]
            with theirs:
                self._server = subprocess.Popen(
                    [*command, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    cwd="/",
                )
        return self._requests

    def start(self, *arguments, env=None, cwd=None, stdin=None, stdout=None, stderr=None):
        """Start `python ARGUMENTS`. A stream is a file, or by default a pipe of text."""
        arguments = list(map(str, arguments))
        environment = {name: str(value) for name, value in (env or os.environ).items()}
        request = json.dumps([arguments, environment, os.path.abspath(cwd or ".")]).encode()
        ours, theirs = {}, []
        for name, file in {"stdin": stdin, "stdout": stdout, "stderr": stderr}.items():
            if file is not None:
                theirs.append(os.dup(file.fileno()))
                continue
            reading, writing = os.pipe()
            theirs.append(reading if name == "stdin" else writing)
            ours[name] = os.fdopen(writing, "w", 1) if name == "stdin" else os.fdopen(reading)
        reports, reporting = os.pipe()
        socket.send_fds(self._connection(), [request], [*theirs, reporting])
        for descriptor in [*theirs, reporting]:
            os.close(descriptor)
        process = Process(arguments, os.fdopen(reports, "rb", 0))
        vars(process).update(ours)
        return process

    def run(self, *arguments, input="", text=True, check=False, timeout=TIME_LIMIT, **options):
        """As `subprocess.run(..., capture_output=True)`. A failed `check` shows standard error."""
        with contextlib.ExitStack() as stack:
            stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in "012")
            os.pwrite(stdin.fileno(), input.encode() if isinstance(input, str) else input, 0)
            process = self.start(*arguments, stdin=stdin, stdout=stdout, stderr=stderr, **options)
            stack.enter_context(process).wait(timeout)
            outputs = []
            for file in (stdout, stderr):
                file.seek(0)
                outputs.append(file.read().decode(errors="replace") if text else file.read())
        assert not check or process.returncode == 0, outputs[1]
        return subprocess.CompletedProcess(process.args, process.returncode, *outputs)


PYTHON = ForkServer("""
import botocore.session, numpy, tfio.cli.main, tfio_conformance.runner, tfio_plugins.s3, urllib3
from tfio import *
""")
# Stock TensorFlow, with nothing of tfio. Never run an operation in the server: it starts threads.
TENSORFLOW = ForkServer("import cloudpickle, psutil, pytest, tensorflow as tf; tf.keras.Model")
