"""A TFLite model on LiteRT."""

import contextlib
import re
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadTypeError, BadValueError, MissingPackageError
from tensorviz.core.warnings import quietly
from tensorviz.tracing.backends.tflite.graph import GraphNode, read_graph

__all__ = ["Runtime"]


# A custom op, a newer builtin, or one of TensorFlow's own, whose name begins with Flex.
_WITHOUT_KERNEL = re.compile(
    r"(?:unresolved custom op: |builtin opcode '|\((?=Flex))([^\s')]*[^\s'.)])"
)


class Runtime:
    """Feeds a model, runs it, and reads the tensors that the run leaves."""

    def __init__(self, content: bytes, name: str) -> None:
        self.name = name
        self._content = content
        self._folded: dict[int, Array] | None = None
        self._lock = threading.RLock()
        try:
            self._interpreter = self._start("AUTO")
            self.graph = read_graph(content)
        except ImportError as error:
            raise MissingPackageError(
                f"Cannot load {name} without LiteRT. Install it with: pip install ai-edge-litert"
            ) from error
        except Exception as error:
            raise self._unloadable(error) from error
        try:
            self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise self._unloadable(error) from error
        self.inputs = tuple(self.graph.slots[number].name for number in self.graph.inputs)

    def __repr__(self) -> str:
        inputs = ", ".join(
            f"{each['name']}: {np.dtype(each['dtype'])} {tuple(each['shape_signature'].tolist())}"
            for each in self._interpreter.get_input_details()
        )
        return f"<{self.name}({inputs}), {len(self.graph.nodes)} nodes>"

    @cached_property
    def constants(self) -> dict[int, Array]:
        """The tensors that no input affects, by number, as LiteRT holds them."""
        numbers = [
            n for n, slot in enumerate(self.graph.slots) if slot.constant and not slot.sparse
        ]
        return {n: x for n in numbers if (x := self.read(n)) is not None}

    @cached_property
    def weights(self) -> dict[str, Array]:
        return {self.graph.slots[n].name: self.real(n, x) for n, x in self.constants.items()}

    def run(self) -> Any:
        """Run on the inputs that were last given."""
        try:
            self._interpreter.invoke()
        except RuntimeError as error:
            raise BadValueError(f"{self.name} failed on this input: {_reason(error)}") from error
        outputs = tuple(self._interpreter.get_tensor(number) for number in self.graph.outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def read(self, number: int) -> Array | None:
        """Give a tensor as the last run left it, or `None` if it holds no numbers."""
        return _read(self._interpreter, number)

    def real(self, number: int, raw: Array) -> Array:
        """Give the values that a tensor's integers stand for."""
        quantisation = self.graph.slots[number].quantisation
        return quantisation.real(raw) if quantisation and raw.dtype.kind in "iu" else raw

    def folded(self, arrays: Sequence[Array]) -> dict[int, Array]:
        """Give the results of the nodes that depend on constants alone.

        XNNPACK works those out for itself and leaves their tensors unwritten.
        """
        if self._folded is None:
            static, self._folded = [node for node in self.graph.nodes if node.static], {}
            for node in static:
                if (
                    node.op == "DEQUANTIZE"
                    and (raw := self.constants.get(node.inputs[0])) is not None
                ):
                    real = self.real(node.inputs[0], raw)
                    self._folded[node.outputs[0]] = real.astype(np.float32)
            if others := {n for node in static for n in node.outputs} - self._folded.keys():
                plain = self._start("BUILTIN_WITHOUT_DEFAULT_DELEGATES")
                # The nodes that use them are then marked inexact.
                with contextlib.suppress(RuntimeError, BadValueError):
                    self._feed(plain, arrays)
                    plain.invoke()
                    self._folded |= {n: x for n in others if (x := _read(plain, n)) is not None}
        return self._folded

    def failed_node(self, error: BaseException) -> GraphNode | None:
        """Give the node that an error of LiteRT's names."""
        found = re.findall(r"Node number (\d+)", str(error))
        nodes = self.graph.nodes
        return nodes[int(found[-1])] if found and int(found[-1]) < len(nodes) else None

    def _start(self, kernels: str) -> Any:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        with quietly():  # It warns that keeping every tensor is meant for debugging.
            return Interpreter(
                model_content=self._content,
                experimental_op_resolver_type=OpResolverType[kernels],
                experimental_preserve_all_tensors=True,
            )

    def _unloadable(self, error: Exception) -> BadValueError:
        if op := _WITHOUT_KERNEL.search(str(error)):
            return BadValueError(
                f"Cannot load {self.name}: LiteRT has no kernel for its op {op[1]}. Convert the "
                "model again with builtin ops only, or upgrade ai-edge-litert."
            )
        return BadValueError(
            f"Cannot load {self.name}: it is damaged, or is not a TFLite model ({_reason(error)}) "
            "Download or convert it again."
        )

    def _arrange(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        named = self.inputs[len(args) :]
        if len(args) > len(self.inputs) or sorted(named) != sorted(kwargs):
            given = ", ".join([f"{len(args)} by position", *kwargs])
            raise BadTypeError(f"{self.name} takes the inputs {self.inputs}, but got {given}.")
        return [*args, *(kwargs[name] for name in named)]

    def _feed(self, interpreter: Any, given: Sequence[Any]) -> list[Array]:
        """Set the inputs, and give them as the arrays that LiteRT got."""
        details = interpreter.get_input_details()
        arrays = [self._convert(x, each) for x, each in zip(given, details, strict=True)]
        with self._fitting(arrays):
            for array, each in zip(arrays, details, strict=True):
                if array.shape != tuple(each["shape"]):
                    interpreter.resize_tensor_input(each["index"], array.shape)
            interpreter.allocate_tensors()
            for array, each in zip(arrays, details, strict=True):
                interpreter.set_tensor(each["index"], array)
        return arrays

    @contextlib.contextmanager
    def _fitting(self, arrays: Sequence[Array]) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise BadValueError(f"{self.name} cannot take {shapes}: {_reason(error)}") from error

    def _convert(self, x: Any, details: dict[str, Any]) -> Array:
        array, dtype = np.asarray(x), np.dtype(details["dtype"])
        what = f"Input {details['name']!r} of {self.name}"
        sizes = details["shape_signature"].tolist()
        if array.ndim != len(sizes) or any(
            size not in (-1, n) for size, n in zip(sizes, array.shape, strict=True)
        ):
            any_size = ", where -1 is any size" * (-1 in sizes)
            raise BadValueError(
                f"{what} has shape {tuple(sizes)}{any_size}, but got {array.shape}."
            )
        quantisation = self.graph.slots[details["index"]].quantisation
        with np.errstate(all="ignore"):
            if quantisation and dtype.kind in "iu" and array.dtype.kind == "f":
                if np.isnan(array).any():
                    raise BadValueError(f"{what} is quantised, so cannot hold the NaN that it got.")
                return np.asarray(quantisation.integers(array, dtype))
            whole = dtype.kind in "iu" and array.dtype.kind in "iu"
            if whole or np.can_cast(array.dtype, dtype, "same_kind"):
                cast: Array = array.astype(dtype, order="C")
                if not whole or np.array_equal(cast, array):
                    return cast
        raise BadTypeError(f"{what} is {dtype}, which cannot hold the {array.dtype} that it got.")


def _read(interpreter: Any, number: int) -> Array | None:
    try:
        array: Array = interpreter.get_tensor(number)
    except ValueError:
        return None
    return array if array.dtype.kind in "biufc" else None


def _reason(error: BaseException) -> str:
    return " ".join(str(error).replace("Node number", " Node number").split()).rstrip(".") + "."
