"""tfio run: tfio's schemes for programs that can't be edited."""

from __future__ import annotations

import os
import signal

import click

from tfio.core.errors import as_error


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--gcs", is_flag=True, help="Serve gs:// with tfio, not TensorFlow's own client.")
@click.argument("arguments", metavar="-- COMMAND [ARGUMENT]...", nargs=-1, required=True)
def command(gcs: bool, arguments: tuple[str, ...]) -> None:
    """Run a program with tfio's schemes enabled in its TensorFlow or Keras.

    The program is written in Python, or links libtensorflow. Keras on JAX or PyTorch needs no
    TensorFlow. The processes that the program starts get the schemes too.
    """
    from tfio.bridge.host import launch

    launch.refuse_unreachable(arguments)
    environment = launch.environment(gcs=gcs)
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(arguments[0], arguments, environment)
    except (OSError, ValueError) as error:
        raise as_error(error, arguments[0]) from error
