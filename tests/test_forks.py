"""Many tests rely on a forked program behaving as one that `python` starts."""

import signal

from tests.support import forks


def test_a_program_has_its_own_arguments_environment_folder_and_exit(tmp_path, monkeypatch):
    forks.PYTHON.run("-c", "import os; os.environ['LEFT'] = '1'", check=True)
    monkeypatch.setenv("SET_LATER", "yes")
    code = """
import atexit, os, sys
atexit.register(print, "at exit")
print(__name__, sys.argv[1:], input(), os.getenv("SET_LATER"), os.getenv("LEFT"), os.getcwd())
sys.exit("failed")
"""
    done = forks.PYTHON.run("-c", code, "a b", input="typed\n", cwd=tmp_path)
    assert done.stdout == f"__main__ ['a b'] typed yes None {tmp_path}\nat exit\n"
    assert (done.returncode, done.stderr) == (1, "failed\n")


def test_a_program_can_be_interrupted():
    # Python overlooks a signal that comes just before a blocking call, until that call returns.
    code = "import time; print('ready', flush=True)\nwhile True: time.sleep(0.05)"
    with forks.PYTHON.start("-c", code) as process:
        assert process.stdout.readline() == "ready\n"
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
        assert "KeyboardInterrupt" in process.stderr.read()
