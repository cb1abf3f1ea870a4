"""Follows a model through a new version and a rollback, with `tfio mirror` as a sidecar.

    python examples/serve_from_mirror.py [BASE]

BASE is an unused prefix in any store, such as s3://bucket/scale. By default it is a temporary
folder. The server here does what TensorFlow Serving does: it loads the highest numbered folder.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

import tfio


def publish(factor: float, base: str) -> str:
    model = tf.Module()
    model.factor = tf.Variable(factor)
    model.scale = tf.function(lambda x: x * model.factor, input_signature=[tf.TensorSpec([])])
    with tempfile.TemporaryDirectory() as export:
        tf.saved_model.save(model, export)
        return tfio.publish(export, base)


def serve(folder: Path) -> None:
    """Needs no tfio and no credentials, and can trust any numbered folder that it finds."""
    newest = max(int(path.name) for path in folder.iterdir() if path.name.isdecimal())
    model = tf.saved_model.load(str(folder / str(newest)))
    print(f"version {newest} answers {float(model.scale(10.0))}")


def main(base: str, folder: Path) -> None:
    first = publish(2.0, base)
    command = [sys.executable, "-m", "tfio", "mirror", base, str(folder), "--watch=0.2", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sidecar:

        def serve_once_mirrored(version: str) -> None:
            for line in sidecar.stdout:
                if json.loads(line)["versions"][:1] == [version.rpartition("/")[2]]:
                    return serve(folder)
            sys.exit("the mirror ended")

        try:
            serve_once_mirrored(first)
            second = publish(3.0, base)
            serve_once_mirrored(second)
            tfio.withdraw(second)
            serve_once_mirrored(first)
        finally:
            sidecar.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else f"{scratch}/published", Path(scratch, "served"))
