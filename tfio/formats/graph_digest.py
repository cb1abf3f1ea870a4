"""What a SavedModel's graphs compute, as digests that two saves of one model share.

TensorFlow numbers functions and nodes afresh at each save. So a node is known here by the order
in which the outputs reach it, a function by its digest, and a variable by its checkpoint key.
"""

from __future__ import annotations

import collections
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfio.core.errors import DataLossError
from tfio.formats import limits, messages
from tfio.formats.messages import as_map

# Generated names and hints to the runtime, as are all attributes that begin with an underscore.
_INCIDENTAL = {"shared_name", "debug_name", "use_node_name_sharing", "config_proto", "metadata"}
_SAVER = re.compile(r"save(_\d+)?/")


@limits.memory_for("the model's graph")
def digests(data: bytes) -> dict[str, dict[str, str]]:
    """For each meta graph's tags, a digest of each signature, and one of all the rest."""
    found = {}
    try:
        for program in messages.parse("Programs", data).meta_graphs:
            found[",".join(sorted(program.meta_info_def.tags))] = _Program(program).digests()
    except RecursionError:
        raise DataLossError("the graph's functions nest too deeply") from None
    return found


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _operations(encoded: Iterable[bytes]) -> dict[str, Any]:
    return {node.name: node for node in (messages.parse("Operation", each) for each in encoded)}


def _node_and_output(tensor: str) -> tuple[str, str]:
    node, _, output = tensor.partition(":")
    return node, output or "0"


def _attribute(node: Any, name: str) -> Any:
    return messages.parse("AttrValue", as_map(node.attr).get(name, b""))


def _tensor_names(encoded: bytes) -> list[str]:
    info = messages.parse("Endpoint", encoded)
    parts = [name for part in info.composite_tensor.components for name in _tensor_names(part)]
    return [
        name for name in (info.name, *dict(info.coo_sparse.ListFields()).values(), *parts) if name
    ]


def _restored_keys(nodes: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    """The name of each variable that these nodes fill from a checkpoint, and its key there."""
    keys: dict[str, Sequence[bytes]] = {}
    for node in nodes.values():
        if node.op not in ("Assign", "AssignVariableOp") or len(node.input) < 2:
            continue
        name, output = _node_and_output(node.input[1])
        if (source := nodes.get(name)) and source.op == "Identity" and source.input:
            name, output = _node_and_output(source.input[0])
        if (source := nodes.get(name)) and source.op == "RestoreV2" and len(source.input) > 1:
            if name not in keys and (names := nodes.get(_node_and_output(source.input[1])[0])):
                keys[name] = _attribute(names, "value").tensor.string_val
            index = output.rpartition(":")[2]
            if index.isdecimal() and int(index) < len(keys.get(name, ())):
                yield _node_and_output(node.input[0])[0], keys[name][int(index)]


class _Program:
    def __init__(self, program: Any) -> None:
        self._program = program
        self._nodes = _operations(program.graph_def.node)
        functions = (messages.parse("Function", f) for f in program.graph_def.library.function)
        self._functions = {function.signature.name: function for function in functions}
        self._function_digests: dict[str, str] = {}
        self._labels: dict[str, object] = dict(self._variables()) | dict(self._assets())

    def _variables(self) -> Iterator[tuple[str, object]]:
        yield from _restored_keys(self._nodes)
        for call in self._nodes.values():
            name = _attribute(call, "f").func.name
            if "_traced_restore" in name and (function := self._functions.get(name)):
                arguments = (argument.name for argument in function.signature.input_arg)
                passed = dict(zip(arguments, call.input, strict=False))
                for argument, key in _restored_keys(_operations(function.node_def)):
                    yield _node_and_output(passed.get(argument, ""))[0], key

    def _assets(self) -> Iterator[tuple[str, object]]:
        """An asset's node holds the path that it had on the machine that saved it."""
        encoded = list(self._program.asset_file_def)
        for collection in self._program.collection_def:
            if collection.key == "saved_model_assets":
                encoded += [item.value for item in collection.value.any_list.value]
        for asset in (messages.parse("AssetEndpoint", each) for each in encoded):
            yield _node_and_output(asset.tensor_info.name)[0], asset.filename

    def digests(self) -> dict[str, str]:
        found = {
            name: self._signature(messages.parse("Endpoints", encoded))
            for name, encoded in as_map(self._program.signature_def).items()
        }
        if self._program.HasField("object_graph_def"):
            rest = set(self._methods(self._program.object_graph_def))
        else:  # A session may run any node.
            names = [name for name in self._nodes if not _SAVER.match(name)]
            rest = {self._digest(self._nodes, names, self._labels)}
        # These two set up tables and training, and are no signatures to a caller.
        rest |= {found.pop(name) for name in list(found) if name.startswith("__saved_model_")}
        return found | {"": _hash(sorted(rest))}

    def _methods(self, objects: Any) -> Iterator[str]:
        """A digest of each traced function: where it is, what it does, and what it is bound to."""
        nodes, traces = objects.nodes, as_map(objects.concrete_functions)
        paths, waiting = {0: ""}, collections.deque([0] if nodes else [])
        while waiting:
            for child in nodes[parent := waiting.popleft()].children:
                if child.node_id not in paths and 0 <= child.node_id < len(nodes):
                    paths[child.node_id] = _hash((paths[parent], child.local_name))
                    waiting.append(child.node_id)
        for number, node in enumerate(nodes):
            if node.constant.operation:
                paths[number] = self._digest(self._nodes, [node.constant.operation], {})
        for number, node in enumerate(nodes):
            for kind in (node.function, node.bare_concrete_function):
                for name in kind.concrete_functions:
                    bound = messages.parse("Trace", traces.get(name, b"")).bound_inputs
                    yield _hash((paths.get(number), self._function(name), [*map(paths.get, bound)]))

    def _signature(self, signature: Any) -> str:
        inputs = {
            _node_and_output(tensor)[0]: (key, index)
            for key, info in as_map(signature.inputs).items()
            for index, tensor in enumerate(_tensor_names(info))
        }
        outputs = [
            name for info in as_map(signature.outputs).values() for name in _tensor_names(info)
        ]
        digest = self._digest(self._nodes, outputs, self._labels | inputs)
        return _hash((digest, as_map(signature.defaults)))

    def _function(self, name: str) -> str:
        if name not in self._functions:
            return name  # the name of an op
        if name not in self._function_digests:
            self._function_digests[name] = "recursive"
            function = self._functions[name]
            signature, returned = function.signature, as_map(function.ret)
            arguments = {each.name: (n, each.type) for n, each in enumerate(signature.input_arg)}
            outputs = [returned.get(each.name, b"").decode() for each in signature.output_arg]
            effects = ["^" + node.decode() for node in as_map(function.control_ret).values()]
            nodes = _operations(function.node_def)
            self._function_digests[name] = self._digest(nodes, outputs + effects, arguments)
        return self._function_digests[name]

    def _describe(self, node: Any) -> str:
        attributes: list[object] = [node.op]
        for name, encoded in as_map(node.attr).items():
            if name.startswith("_") or name in _INCIDENTAL:
                continue
            value = None if node.op == "Const" else messages.parse("AttrValue", encoded)
            called = [] if value is None else [value.func, *value.list.func]
            functions = [self._function(each.name) for each in called if each.name]
            attributes.append((name, functions or hashlib.sha256(encoded).digest()))
        return _hash(attributes)

    def _digest(
        self, nodes: Mapping[str, Any], outputs: Sequence[str], labels: Mapping[str, object]
    ) -> str:
        """Of all that `outputs` depend on. A node that has a label is known by that alone."""
        descriptions: dict[str, str] = {}
        numbers: dict[str, int] = {}
        edges: list[Sequence[str]] = []

        def describe(name: str) -> str:
            if name not in descriptions:
                is_leaf = name in labels or name not in nodes
                found = repr(labels.get(name)) if is_leaf else self._describe(nodes[name])
                descriptions[name] = found
            return descriptions[name]

        # Control inputs are in no order, so nodes get their numbers along data inputs first.
        data: collections.deque[str] = collections.deque()
        control: collections.deque[str] = collections.deque()

        def follow(inputs: Sequence[str]) -> None:
            edges.append(inputs)
            data.extend(_node_and_output(each)[0] for each in inputs if each[:1] != "^")
            control.extend(sorted((each[1:] for each in inputs if each[:1] == "^"), key=describe))

        follow(outputs)
        while data or control:
            if (name := (data or control).popleft()) not in numbers:
                numbers[name] = len(numbers)
                follow(nodes[name].input if name in nodes and name not in labels else ())

        def wiring(inputs: Sequence[str]) -> object:
            tensors = (_node_and_output(each) for each in inputs if each[:1] != "^")
            after = sorted(numbers[each[1:]] for each in inputs if each[:1] == "^")
            return [(numbers[node], output) for node, output in tensors], after

        return _hash(([describe(name) for name in numbers], [wiring(each) for each in edges]))
