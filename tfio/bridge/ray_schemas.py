"""Where Ray's tasks compare the types of features that the driver's sample lacked.

Ray would otherwise make floats of one task's integers and another's floats, and say nothing.
"""

from __future__ import annotations

import functools
from typing import Any

import pyarrow


class _Schemas:
    def __init__(self) -> None:
        self._by_dataset: dict[str, pyarrow.Schema] = {}

    def add(self, dataset: str, schema: pyarrow.Schema) -> pyarrow.ArrowTypeError | None:
        try:
            known = self._by_dataset.get(dataset, schema)
            self._by_dataset[dataset] = pyarrow.unify_schemas([known, schema])
        except pyarrow.ArrowTypeError as conflict:
            return conflict
        return None


@functools.cache  # An actor lives while the process that started it holds it.
def _actor(node: str, job: str) -> Any:
    import ray

    options = {"name": f"tfio-schemas-{job}", "get_if_exists": True, "num_cpus": 0}
    return ray.remote(_Schemas).options(**options, max_restarts=-1, max_task_retries=-1).remote()


def start() -> Any:
    """The job's one actor. The driver starts it, since a worker may end before the others."""
    import ray

    context = ray.get_runtime_context()
    return _actor(context.get_node_id(), context.get_job_id())


def agree(dataset: str, schema: pyarrow.Schema) -> None:
    """Raise `ArrowTypeError` if another task has met one of these features with another type."""
    import ray

    if conflict := ray.get(start().add.remote(dataset, schema)):
        raise conflict
