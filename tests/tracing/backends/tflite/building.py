"""Build small models with LiteRT's own flatbuffer schema."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import tensorviz as tv


def table(kind, /, **fields):
    """The classes of older releases take no arguments."""
    made = getattr(schema, f"{kind}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


class Graph:
    """Tensors are numbers. An array among a node's inputs becomes a constant."""

    def __init__(self):
        self.model = table("Model", version=3, operatorCodes=[], buffers=[table("Buffer")])
        self.graph = table("SubGraph", tensors=[], inputs=[], operators=[])
        self.model.subgraphs = [self.graph]

    def tensor(self, shape, dtype="float32", name=None, scale=None, zero=0, axis=0, data=None):
        tensor = table("Tensor", shape=list(shape), name=name or f"t{len(self.graph.tensors)}")
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = table(
                "QuantizationParameters",
                scale=scales,
                zeroPoint=[zero] * len(scales),
                quantizedDimension=axis,
            )
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(table("Buffer", data=np.frombuffer(data.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="float32", **details):
        self.graph.inputs.append(self.tensor(shape, dtype, **details))
        return self.graph.inputs[-1]

    def constant(self, data, **details):
        return self.tensor(data.shape, data.dtype, data=data, **details)

    def node(self, op, inputs, outputs, options=None, **settings):
        """`outputs` is a shape, or a list of tensors. `options` names a table of the schema."""
        outputs = [self.tensor(outputs)] if isinstance(outputs, tuple) else outputs
        number = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        code = table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        code.version = 2 if op == "BROADCAST_TO" else 1
        code.customCode = op if number == schema.BuiltinOperator.CUSTOM else None
        self.model.operatorCodes.append(code)
        node = table("Operator", opcodeIndex=len(self.model.operatorCodes) - 1, outputs=outputs)
        node.inputs = [self.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        if options:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            node.builtinOptions = table(f"{options}Options", **settings)
        self.graph.operators.append(node)
        self.graph.outputs = outputs
        return outputs[0]

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def load(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.content())
        return tv.load(path)
