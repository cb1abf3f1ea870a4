"""On a busy machine any reply may be late, and tfio then sends its request again."""

import contextlib
import inspect
import os
import re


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


def reads_the_log(function):
    """Whether a test, or a function of the tests that it calls, looks at a proxy's log."""
    source = inspect.getsource(function)
    called = (function.__globals__.get(name) for name in re.findall(r"(\w+)\(", source))
    helpers = [each for each in called if inspect.isfunction(each)]
    own = (helper for helper in helpers if helper.__module__.startswith("tests."))
    return any(re.search(r"\.log\b", inspect.getsource(each)) for each in (function, *own))
