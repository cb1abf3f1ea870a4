import signal

import tfio
from tests.cli.running import fails
from tests.support import forks

SIGNALLED_AGAIN_AT_EXIT = """
import atexit, os, signal, sys
from tfio.cli.main import main
atexit.register(os.kill, os.getpid(), signal.SIGTERM)
sys.exit(main(sys.argv[1:]))
"""


def test_a_second_sigterm_does_not_change_the_status_of_a_watch(tmp_path):
    """`timeout` sends one to the process, and then one to its group."""
    model = tfio.save_checkpoint(tmp_path / "model" / "ckpt", {"w": [1.0]})
    tfio.publish(model, tmp_path / "base")
    arguments = ["mirror", tmp_path / "base", tmp_path / "served", "--watch", 9]
    with forks.PYTHON.start("-c", SIGNALLED_AGAIN_AT_EXIT, *arguments) as mirror:
        assert mirror.stdout.readline() == "added 1\n"
        mirror.send_signal(signal.SIGTERM)
        assert mirror.wait() == 0


def test_an_interval_with_a_unit_is_refused_in_whole_sentences(tmp_path):
    said = fails("mirror", tmp_path / "base", tmp_path / "served", "--watch", "30s")
    assert "seconds, with no unit. See 'tfio mirror --help'." in said
