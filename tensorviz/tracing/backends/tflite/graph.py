"""The nodes and tensors of a model's main graph, read from its flatbuffer."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

__all__ = ["Graph", "GraphNode", "Quantisation", "Slot", "read_graph"]

Array = NDArray[Any]

_LONGEST_LABEL = 24
# Their results do not follow from their inputs alone.
_STATEFUL = re.compile("VAR|RANDOM|MULTINOMIAL|HASHTABLE|CALL|WHILE|IF$")


class Quantisation(NamedTuple):
    """real = scale * (integer - zero). There is a scale per position along `axis`, or just one."""

    scale: Array
    zero: Array
    axis: int

    def real(self, integers: Array) -> Array:
        scale, zero = (self._along(each, integers.ndim) for each in (self.scale, self.zero))
        return np.asarray(scale * (integers.astype(np.int64) - zero), np.float32)

    def integers(self, real: Array, dtype: np.dtype[Any]) -> Array:
        scale, zero = (self._along(each, real.ndim) for each in (self.scale, self.zero))
        span = np.iinfo(dtype)
        return np.asarray(np.clip(np.rint(real / scale) + zero, span.min, span.max), dtype)

    def _along(self, numbers: Array, ndim: int) -> Array:
        # A bias has one axis, whichever its scales were declared along.
        after = max(ndim - 1 - self.axis, 0)
        return numbers.reshape((-1,) + (1,) * after if numbers.size > 1 else ())


class Slot(NamedTuple):
    """A tensor of the graph. `label` is a name short enough to stand in a formula."""

    name: str
    label: str
    quantisation: Quantisation | None
    constant: bool
    sparse: bool


class GraphNode(NamedTuple):
    """An op. An input that is left out is -1. A `static` node depends on constants alone."""

    number: int
    op: str
    inputs: list[int]
    outputs: list[int]
    options: Mapping[str, Any]
    static: bool


@dataclass(frozen=True)
class Graph:
    slots: list[Slot]
    nodes: list[GraphNode]
    inputs: list[int]
    outputs: list[int]

    def leading_to(self, node: GraphNode) -> list[GraphNode]:
        """Give the nodes that must have run before this one, in order."""
        wanted, found = set(node.inputs), []
        for earlier in reversed(self.nodes[: node.number]):
            if not wanted.isdisjoint(earlier.outputs):
                found.append(earlier)
                wanted.update(earlier.inputs)
        return found[::-1]


def read_graph(content: bytes) -> Graph:
    """Read a model. Damaged content may raise any exception."""
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(content)
    names = {number: name for name, number in vars(schema.BuiltinOperator).items()}
    ops = [
        _text(code.customCode) or names.get(max(code.builtinCode, code.deprecatedBuiltinCode), "?")
        for code in model.operatorCodes or ()
    ]
    main = model.subgraphs[0]
    slots = [
        _slot(n, tensor, model.buffers[tensor.buffer]) for n, tensor in enumerate(main.tensors)
    ]

    def numbers(found: Iterable[Any] | None, least: int = 0) -> list[int]:
        listed = [] if found is None else [int(number) for number in found]
        if not all(least <= number < len(slots) for number in listed):
            raise IndexError("a node names a tensor that does not exist")
        return listed

    inputs, nodes = numbers(main.inputs), []
    known = {-1, *(number for number, slot in enumerate(slots) if slot.constant)} - {*inputs}
    for number, node in enumerate(main.operators or ()):
        op, used, made = ops[node.opcodeIndex], numbers(node.inputs, -1), numbers(node.outputs, -1)
        static = known.issuperset(used) and not _STATEFUL.search(op)
        known.update(made if static else ())
        options = vars(node.builtinOptions) if node.builtinOptions else {}
        nodes.append(GraphNode(number, op, used, made, options, static))
    return Graph(slots, nodes, inputs, numbers(main.outputs))


def _slot(number: int, tensor: Any, buffer: Any) -> Slot:
    name, given, quantisation = _text(tensor.name), tensor.quantization, None
    if given is not None and given.scale is not None and len(given.scale):
        zero = np.zeros(1, np.int64) if given.zeroPoint is None else np.array(given.zeroPoint)
        quantisation = Quantisation(np.array(given.scale), zero, given.quantizedDimension)
    label = name if name.isidentifier() and len(name) <= _LONGEST_LABEL else f"t{number}"
    constant = (buffer.data is not None and len(buffer.data) > 0) or buffer.offset > 1
    return Slot(name or label, label, quantisation, constant, tensor.sparsity is not None)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")
