"""Describing a model, checkpoint or record file. A model needs no NumPy, so it starts quickly."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tfio.core.errors import DataLossError, NotFoundError, PermissionDeniedError
from tfio.core.uri import hide_secrets
from tfio.formats.saved_model import MetaGraph
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.records import sets
from tfio.records.reading import compression_of, open_in_order, runs_of
from tfio.tensors.checkpoint import TensorInfo
from tfio.tensors.layouts import saved_model
from tfio.tensors.layouts.base import Contents, Match
from tfio.tensors.pins import confirming, unless_replaced
from tfio.tools.contents import RECORDS, identify, uris_of
from tfio.tools.frozen import FrozenMapping

if TYPE_CHECKING:
    from tfio.tools.features import FeatureInfo

_log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect` found. It is immutable, and pickles.

    Attributes:
        uri: The folder, prefix or file that the location was resolved to.
        kind: The format, such as "saved_model", "checkpoint_v2", "keras" or "tfrecord".
        nbytes: The stored size of all tensors, or the uncompressed size of all records.
        tensors: Each tensor's `TensorInfo`, by name.
        shards: The number of files that hold the tensors, or the records of a set.
        metadata: The checkpoint's key-value metadata, such as a safetensors header holds.
        meta_graphs: A SavedModel's meta graphs, each with `tags`, `signatures`, `assets` and
            `tensorflow_version`. Empty for other formats.
        fingerprint: A SavedModel's singleprint, or None if it has no `fingerprint.pb`.
        records: The number of records, or None if this is not a record file.
        compression: "gzip" or "zlib" for compressed record files, "mixed" if the files of a set
            differ, otherwise None.
        variable_names: The name that a TensorFlow 2 program gave each variable, by its key in
            `tensors`. Several may have the same.
        warnings: Why the variables or their names could not be read. These are logged too.
        features: The `FeatureInfo` of each feature in record files, by its name in `read_examples`.
            None for a model, and for records that are not examples or whose types change.
        features_problem: Why records have no `features`.
    """

    uri: str
    kind: str
    nbytes: int = 0
    tensors: Mapping[str, TensorInfo] = field(default_factory=FrozenMapping)
    shards: int = 0
    metadata: Mapping[str, str] = field(default_factory=FrozenMapping)
    meta_graphs: tuple[MetaGraph, ...] = ()
    fingerprint: str | None = None
    records: int | None = None
    compression: str | None = None
    variable_names: Mapping[str, str] = field(default_factory=FrozenMapping)
    warnings: tuple[str, ...] = ()
    features: Mapping[str, FeatureInfo] | None = None
    features_problem: str | None = None

    def __repr__(self) -> str:
        held = f"{len(self.tensors)} tensors" if self.records is None else f"{self.records} records"
        return f"<tfio.Inspection {hide_secrets(self.uri)!r}, {self.kind}, {held}>"


def inspect(uri: sets.Paths, *, progress: ProgressCallback | None = None) -> Inspection:
    """Describe a SavedModel, checkpoint or record file without reading any weights.

    Args:
        uri: A SavedModel, or any location that `open_checkpoint` or `read_records` takes.
        progress: Called as `progress(done_bytes, total_bytes)` while a record file is read
            through for its records and features. An exception from it stops the work and is raised.

    Returns:
        An `Inspection` with the signatures, tensors, metadata and sizes. A SavedModel whose
        variables are missing is described without them, and has `warnings`.

    Raises:
        NotFoundError: Nothing is there, or a file that lists a checkpoint's tensors is missing.
        InvalidArgumentError: `uri` could mean several checkpoints.
        DataLossError: The format is unknown, or an index, graph or record is damaged.

    Example:
        report = tfio.inspect("s3://bucket/model")
        shapes = {name: tensor.shape for name, tensor in report.tensors.items()}
    """
    with Progress(progress) as counter:
        found = identify(uris_of(uri))
        if isinstance(found, sets.RecordSet):
            return _describe_records(found, counter)
        report = _describe_model(found)
    for warning in report.warnings:
        _log.warning("%s", warning)
    return report


def _describe_records(found: sets.RecordSet, progress: Progress) -> Inspection:
    from tfio.tools.features import FeatureSummary

    found.require_all()
    summary = FeatureSummary()
    compressions, count, size = set(), 0, 0
    for opening in open_in_order(found):
        if (file := opening()).size:
            compressions.add(compression_of(file))
        for run in runs_of(file, progress):
            count, size = count + len(run.starts), size + sum(run.ends) - sum(run.starts)
            summary.add(run)
    features = summary.finish()
    return Inspection(
        found.uri,
        RECORDS,
        size,
        shards=0 if found.opened else len(found.files),
        records=count,
        compression="mixed" if len(compressions) > 1 else next(iter(compressions), None),
        features=features,
        features_problem=str(summary.problem) if summary.problem else None,
    )


def _describe_model(location: Match) -> Inspection:
    try:
        return _describe_contents(location.contents(fingerprint=True))
    except NotFoundError as error:
        if error.uri != saved_model.index_uri(location.uri):
            raise
        with confirming(saved_model.pin_model(location)):
            graphs = saved_model.read_meta_graphs(location)
        fingerprint = saved_model.read_fingerprint(location.uri)
        contents = Contents(location, graphs, None, fingerprint=fingerprint)
        return replace(_describe_contents(contents), warnings=(str(error),))


def _describe_contents(contents: Contents) -> Inspection:
    report = Inspection(
        contents.location.uri,
        contents.location.kind,
        meta_graphs=tuple(map(_frozen_graph, contents.graphs)),
        fingerprint=contents.fingerprint.singleprint if contents.fingerprint else None,
    )
    if contents.source is None:
        return report
    with contextlib.closing(contents.source) as source:
        try:
            with unless_replaced(contents.pins):
                if contents.graphs:
                    source.require_shards()
                report = replace(report, variable_names=FrozenMapping(source.variable_names()))
        except (DataLossError, NotFoundError, PermissionDeniedError) as error:
            report = replace(report, warnings=(str(error),))
        info = functools.cache(TensorInfo)  # Tensors of one dtype and shape share an object.
        tensors = {name: info(e.dtype, e.shape, e.size) for name, e in source.entries.items()}
        return replace(
            report,
            nbytes=sum(tensor.nbytes for tensor in tensors.values()),
            tensors=FrozenMapping(tensors),
            metadata=FrozenMapping(source.metadata),
            shards=len(source.data_files()),
        )


def _frozen_graph(graph: MetaGraph) -> MetaGraph:
    signatures = {
        name: replace(s, inputs=FrozenMapping(s.inputs), outputs=FrozenMapping(s.outputs))
        for name, s in graph.signatures.items()
    }
    return replace(graph, signatures=FrozenMapping(signatures))
