"""The `checkpoint` state file, which names the latest checkpoint of a folder."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tfio.core.errors import DataLossError
from tfio.formats import messages, text

FILE_NAME = "checkpoint"


def _parse(data: bytes) -> Any:
    return text.parse("CheckpointState", data)


def _encode(state: Any) -> bytes:
    from google.protobuf import text_format  # slow to import

    return text_format.MessageToString(state, as_utf8=True).encode()


def decode_latest(data: bytes) -> str:
    """The path of the latest checkpoint, as written."""
    path = str(_parse(data).model_checkpoint_path)
    if not path:
        raise DataLossError("the state file has no model_checkpoint_path")
    return path


def names(data: bytes) -> list[str]:
    """The checkpoints in the history of the state file `data`, which may be empty."""
    paths = _parse(data).all_model_checkpoint_paths
    return [last_component(path) for path in paths]


def keeps_history(data: bytes) -> bool:
    """False if it names only the latest checkpoint, as `tf.train.Checkpoint.save` leaves it."""
    return len(paths(data)) > 1 or bool(_parse(data).all_model_checkpoint_timestamps)


def with_latest(data: bytes, name: str, now: float) -> bytes:
    """The state file `data`, which may be empty, with `name` as its newest checkpoint."""
    old = _parse(data)
    paths, times = old.all_model_checkpoint_paths, old.all_model_checkpoint_timestamps
    kept = [i for i, path in enumerate(paths) if last_component(path) != name]
    new = messages.message_class("CheckpointState")(
        model_checkpoint_path=name,
        all_model_checkpoint_paths=[*(paths[i] for i in kept), name],
        last_preserved_timestamp=old.last_preserved_timestamp,
    )
    if times and len(times) == len(paths):  # CheckpointManager pairs the two lists
        new.all_model_checkpoint_timestamps.extend([*(times[i] for i in kept), now])
    return _encode(new)


def paths(data: bytes) -> list[str]:
    """The checkpoints that the state file `data` names, as written. The latest comes last."""
    parsed = _parse(data)
    latest = parsed.model_checkpoint_path
    older = [path for path in parsed.all_model_checkpoint_paths if path != latest]
    return [*older, latest] if latest else older


def without(data: bytes, dropped: Collection[str], latest: str) -> bytes:
    """The state file `data` without these paths, and with `latest` as its newest checkpoint."""
    parsed = _parse(data)
    listed, times = parsed.all_model_checkpoint_paths, parsed.all_model_checkpoint_timestamps
    if len(times) != len(listed):
        del times[:]
    last_time = times[-1:]
    for i in reversed([i for i, path in enumerate(listed) if path in dropped]):
        del listed[i], times[i : i + 1]
    if latest not in listed:
        listed.append(latest)
        times.extend(last_time)  # CheckpointManager pairs the two lists
    parsed.model_checkpoint_path = latest
    return _encode(parsed)


def last_component(path: str) -> str:
    """The file name of a path that was written on any system."""
    return path.replace("\\", "/").rpartition("/")[2]
