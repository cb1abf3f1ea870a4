"""On a busy machine any reply may be late, and tfio then sends its request again."""

import contextlib
import os


@contextlib.contextmanager
def without_hedging():
    """Makes counts of requests and bytes exact, in the processes that a test starts too."""
    is_outermost = "TFIO_HEDGING" not in os.environ
    os.environ["TFIO_HEDGING"] = "off"
    try:
        yield
    finally:
        if is_outermost:
            os.environ.pop("TFIO_HEDGING", None)
