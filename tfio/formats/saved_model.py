"""saved_model.pb, saved_model.pbtxt and fingerprint.pb."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

from tfio.core.errors import DataLossError
from tfio.formats import dtypes, limits, messages, names
from tfio.formats import text as text_format
from tfio.formats.messages import as_map

_INTERNAL_SIGNATURES = ("__saved_model_init_op", "__saved_model_train_op")
_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a `Signature`.

    Attributes:
        dtype: TensorFlow's name for the element type.
        shape: Has -1 for an unknown size, and is None for an unknown rank.
        name: The tensor's name in the graph. Sparse and composite tensors have None.
        kind: "dense", "sparse" or "composite".
    """

    dtype: str
    shape: tuple[int, ...] | None
    name: str | None
    kind: str


@dataclass(frozen=True)
class Signature:
    """A function that a SavedModel exports: its inputs and outputs by name."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    method_name: str


@dataclass(frozen=True)
class MetaGraph:
    """One graph of a SavedModel, which its `tags` select. `assets` are relative to assets/."""

    tags: frozenset[str]
    signatures: Mapping[str, Signature]
    assets: tuple[str, ...]
    tensorflow_version: str
    has_variables: bool


@dataclass(frozen=True)
class Fingerprint:
    """The hashes that TensorFlow recorded when it saved the model."""

    saved_model_checksum: int
    graph_def_program_hash: int
    signature_def_hash: int
    saved_object_graph_hash: int
    checkpoint_hash: int
    uuid: str

    @property
    def singleprint(self) -> str:
        """The four hashes that identify the model, joined as TensorFlow joins them."""
        return (
            f"{self.graph_def_program_hash}/{self.signature_def_hash}"
            f"/{self.saved_object_graph_hash}/{self.checkpoint_hash}"
        )


@limits.memory_for("the model's description")
def decode_meta_graphs(data: bytes, *, text: bool) -> tuple[MetaGraph, ...]:
    model = (text_format.parse if text else messages.parse)("SavedModel", data)
    if not model.meta_graphs:
        raise DataLossError("truncated, or not a SavedModel: it holds no meta graph")
    limits.check_items("meta graphs, signatures, their parts and assets", _lists_read(model))
    return tuple(map(_meta_graph, model.meta_graphs))


def _lists_read(model: Any) -> Iterator[Sized]:
    """The lists whose items become Python objects, each before any that lies within it."""
    yield model.meta_graphs
    for graph in model.meta_graphs:
        yield from (graph.meta_info_def.tags, graph.asset_file_def, graph.collection_def)
        yield from (collection.value.any_list.value for collection in graph.collection_def)
        yield graph.signature_def
        for signature in graph.signature_def:
            for tensors in (signature.value.inputs, signature.value.outputs):
                yield tensors
                yield from (tensor.value.tensor_shape.dim for tensor in tensors)


def decode_fingerprint(data: bytes) -> Fingerprint:
    message = messages.parse("Fingerprint", data)
    return Fingerprint(**{f.name: getattr(message, f.name) for f in message.DESCRIPTOR.fields})


def _meta_graph(graph: Any) -> MetaGraph:
    return MetaGraph(
        tags=frozenset(graph.meta_info_def.tags),
        signatures={
            name: Signature(_specs(found.inputs), _specs(found.outputs), found.method_name)
            for name, found in as_map(graph.signature_def).items()
            if name not in _INTERNAL_SIGNATURES
        },
        assets=_assets(graph),
        tensorflow_version=graph.meta_info_def.tensorflow_version,
        has_variables=_has_variables(graph),
    )


def _specs(pairs: Any) -> dict[str, TensorSpec]:
    specs = {pair.key: _spec(pair.value) for pair in pairs}
    return {name: specs[name] for name in sorted(specs)}


def _spec(info: Any) -> TensorSpec:
    kind = "dense"
    if info.HasField("coo_sparse"):
        kind = "sparse"
    elif info.HasField("composite_tensor"):
        kind = "composite"
    # A composite tensor describes its components instead, so a missing shape means unknown.
    unknown = info.tensor_shape.unknown_rank or (
        kind == "composite" and not info.HasField("tensor_shape")
    )
    shape = None if unknown else tuple(dim.size for dim in info.tensor_shape.dim)
    return TensorSpec(dtypes.name_of(info.dtype), shape, info.name or None, kind)


def _assets(graph: Any) -> tuple[str, ...]:
    assets = list(graph.asset_file_def)
    collection = as_map(graph.collection_def).get("saved_model_assets")
    if not assets and collection is not None:
        assets = [messages.parse("AssetFileDef", item.value) for item in collection.any_list.value]
    return tuple(dict.fromkeys(names.checked_relative("asset", a.filename) for a in assets))


def _has_variables(graph: Any) -> bool:
    if graph.HasField("object_graph_def"):
        return any(node.HasField("variable") for node in graph.object_graph_def.nodes)
    return graph.HasField("saver_def") and any(n.op in _VARIABLE_OPS for n in graph.graph_def.node)
