"""The command line, called in this process."""

import contextlib
import io
import json
import os
import re
import sys
from dataclasses import dataclass

from tests.support.servers import ON_MOTO
from tfio.cli.main import main

PROGRAM = [sys.executable, "-P", "-m", "tfio"]


@dataclass
class Result:
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()

    @property
    def json(self):
        return json.loads(self.raw, parse_constant=lambda name: 1 / 0)  # NaN is not JSON.


def run(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Result(status, out.buffer.getvalue(), err.getvalue())


def ok(*arguments):
    result = run(*arguments)
    said = result.err.splitlines()
    if ON_MOTO in os.environ:  # It earns this warning, in whichever test comes first.
        said = [line for line in said if not re.search("s3://.* does not enforce conditions", line)]
    assert (result.status, said) == (0, []), result.out
    return result


def fails(*arguments):
    """The one line of a failure."""
    result = run(*arguments)
    assert result.status == 2, result
    assert result.err.startswith("tfio: ") and result.err.count("\n") == 1, result.err
    return result.err
