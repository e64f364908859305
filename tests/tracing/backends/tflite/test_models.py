import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tensorviz as tv
from tensorviz.ops import remark
from tensorviz.tracing.backends.tflite import Model
from tests.tracing.backends.tflite.building import Graph

f32 = np.float32
X = f32([[6, 1, 3]])


def chain():
    graph = Graph()
    x = graph.input((1, 3), name="x")
    gap = graph.node("SUB", [x, f32([2])], [graph.tensor((1, 3), name="gap")], "Sub")
    root = graph.node("SQRT", [gap], [graph.tensor((1, 3), name="net/block_1/Sqrt;fused")])
    graph.node("MUL", [graph.node("ADD", [root, x], (1, 3), "Add"), f32([2])], (1, 3), "Mul")
    return graph


def quantised():
    graph = Graph()
    x = graph.input((1, 4))
    q = graph.node("QUANTIZE", [x], [graph.tensor((1, 4), "int8", scale=0.5, zero=3)])
    w = graph.constant(np.int8([[0, 0, 0, 2], [0, 0, 0, 4]]), name="w", scale=[0.5, 0.125])
    y = graph.tensor((1, 2), "int8", scale=0.25)
    graph.node("FULLY_CONNECTED", [q, w, -1], [y], "FullyConnected")
    graph.node("DEQUANTIZE", [y], (1, 2))
    return graph


def test_a_model_gives_what_litert_gives(tmp_path):
    plain = Interpreter(model_content=chain().content())
    plain.allocate_tensors()
    plain.set_tensor(0, X)
    plain.invoke()
    expected = plain.get_tensor(plain.get_output_details()[0]["index"])
    model = chain().load(tmp_path)
    for result in (
        model(X),
        model(x=X.tolist()),
        model(X.astype(float)),
        tv.trace(model, X).result,
    ):
        np.testing.assert_array_equal(result, expected, strict=True)
    assert repr(model) == "<model.tflite(x: float32 (1, 3)), 4 nodes>"


def test_the_origin_names_the_node_and_the_element(tmp_path):
    trace = tv.trace(chain().load(tmp_path), X)
    assert [step.op for step in trace.steps] == ["SUB", "SQRT", "ADD", "MUL"]
    assert np.asarray(trace.steps[0].outputs[0]).tolist() == [[4, -1, 1]]
    origin = trace.origin()
    assert (origin.op, origin.index, origin.operands, origin.exact) == ("SQRT", (0, 1), (-1,), True)
    assert (origin.file, origin.module, origin.step.node) == (__file__, "net.block_1", 1)
    assert "`SQRT(gap)` at [0, 1] in module net.block_1 (model.tflite, node 1," in str(trace)
    assert [each.spoils for each in trace.origins()] == [1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("memory", [2**28, 0])
def test_the_thread_holds_through_numpy_and_repeated_calls(tmp_path, dtype, memory):
    model = chain().load(tmp_path)

    def run(x):
        with np.errstate(invalid="ignore"):
            return model(model(np.log(x) + 3)) + 1

    origin = tv.trace(run, np.array([[1, 1, -1]], dtype), memory=memory).origin()
    assert (origin.op, origin.index, origin.exact) == ("log", (0, 2), bool(memory))


def test_a_bad_half_precision_weight_is_named(tmp_path):
    graph = Graph()
    x = graph.input((1, 3))
    half = graph.constant(np.float16([[1, 2, 3], [4, np.nan, 6]]), name="kernel")
    w = graph.node("DEQUANTIZE", [half], (2, 3))
    graph.node("FULLY_CONNECTED", [x, w, -1], (1, 2), "FullyConnected")
    trace = tv.trace(graph.load(tmp_path), X)
    assert np.asarray(trace.steps[0].outputs[0])[0].tolist() == [1, 2, 3]
    origin = trace.origin()
    assert (origin.op, origin.index, origin.exact) == ("input", (1, 1), True)
    assert "`kernel`" in str(origin)


def test_infinities_are_those_of_the_default_kernels(tmp_path):
    graph = Graph()
    inverse = graph.node("DIV", [f32([1]), graph.input((2,))], (2,), "Div")
    graph.node("SUB", [inverse, inverse], (2,), "Sub")
    origin = tv.trace(graph.load(tmp_path), f32([1, 0])).origin()
    assert (origin.op, origin.index, origin.root.op) == ("SUB", (1,), "DIV")


def test_the_largest_float_is_flagged(tmp_path):
    graph = Graph()
    graph.node("MINIMUM", [graph.input((1,)), graph.input((1,))], (1,))
    graph.node("MUL", [graph.graph.outputs[0], f32([2])], (1,), "Mul")
    half = f32([np.finfo(f32).max / 2])
    trace = tv.trace(graph.load(tmp_path), half, half)
    assert "node 1" in trace.notes[0]
    assert "clamped Inf" in trace.notes[0]


def test_quantised_tensors_show_real_values_and_saturation(tmp_path):
    model = quantised().load(tmp_path)
    trace = tv.trace(model, f32([[1000, -1000, 0, 2.5]]))
    value = trace.steps[0].outputs[0]
    assert np.asarray(value).tolist() == [[62, -65.5, 0, 2.5]]
    assert value.saturated().tolist() == [[True, True, False, False]]
    assert "2 of 4 elements are at the ends of its quantised range, -65.5 to 62" in str(trace)
    assert "It was given 1000" in remark(trace.steps[0].call, (0, 0)).cause
    assert remark(trace.steps[0].call, (0, 3)) is None
    assert model.weights["w"][:, 3].tolist() == [1, 0.5]
    assert np.asarray(trace.steps[1].outputs[0]).tolist() == trace.result.tolist() == [[2.5, 1.25]]


def test_a_nan_that_quantising_swallows_is_reported(tmp_path):
    trace = tv.trace(quantised().load(tmp_path), f32([[np.nan, 0, 0, 1]]))
    assert trace.origin() is None
    assert "A NaN disappears" in str(trace)


def test_a_quantised_input_takes_integers_or_real_values(tmp_path):
    graph = Graph()
    graph.node("DEQUANTIZE", [graph.input((2,), "uint8", scale=0.5, zero=128)], (2,))
    model = graph.load(tmp_path)
    assert model(np.uint8([130, 0])).tolist() == model([1.0, -99.0]).tolist() == [1, -64]
    assert np.asarray(tv.trace(model, np.uint8([130, 0])).steps[0].inputs[0]).tolist() == [1, -64]
    with pytest.raises(tv.TensorvizError, match="cannot hold the NaN"):
        model([np.nan, 0])
    with pytest.raises(TypeError, match="uint8, which cannot hold"):
        model([300, 0])


def test_shapes_that_vary(tmp_path):
    graph = Graph()
    x = graph.input((1, 2))
    graph.graph.tensors[x].shapeSignature = [-1, 2]
    log = graph.node("LOG", [x], (1, 2))
    positive = graph.node("GREATER", [x, f32([0])], [graph.tensor((1, 2), "bool")])
    graph.graph.outputs = [log, graph.node("WHERE", [positive], [graph.tensor((1, 2), "int64")])]
    model = graph.load(tmp_path)
    trace = tv.trace(model, f32([[1, 2], [3, -4], [5, 6]]))
    assert trace.origin().index == (1, 1)
    assert trace.steps[-1].outputs[0].shape == (5, 2)
    assert model(f32([[1, 1]]))[0].tolist() == [[0, 0]]


def test_an_op_without_a_rule_is_not_exact(tmp_path):
    graph = Graph()
    root = graph.node("SQRT", [graph.input((2,))], (2,))
    graph.node("MATRIX_DIAG", [root], (2, 2))
    origin = tv.trace(graph.load(tmp_path), f32([1, -1])).origin()
    assert (origin.op, origin.exact) == ("SQRT", False)
    assert "MATRIX_DIAG" in origin.doubt_text


def test_a_nan_that_a_kernel_clamps_or_spreads_still_leads_to_its_birth(tmp_path):
    window = {"strideH": 1, "strideW": 1, "padding": 1}
    x = f32([1, 1, np.nan, 1]).reshape(1, 1, 4, 1).repeat(8, 3)
    pool, depthwise = Graph(), Graph()
    size = {"filterHeight": 1, "filterWidth": 2}
    pool.node("AVERAGE_POOL_2D", [pool.input(x.shape)], (1, 1, 3, 8), "Pool2D", **window, **size)
    inputs = [depthwise.input(x.shape), np.ones((1, 1, 1, 8), f32), np.zeros(8, f32)]
    depthwise.node("DEPTHWISE_CONV_2D", inputs, x.shape, "DepthwiseConv2D", **window)
    for graph in (pool, depthwise):
        trace = tv.trace(graph.load(tmp_path), x)
        affected = np.argwhere(~np.isfinite(trace.result))
        origins = [trace.origin(index=index) for index in affected]
        assert {(each.root or each).op for each in origins} == {"input"}


def test_a_node_that_fails_leaves_the_steps_before_it(tmp_path):
    graph = Graph()
    x = graph.input((2,), "int32")
    for op, operand in (("SUB", x), ("DIV", None), ("ADD", x)):
        inputs = [x, operand if operand is not None else graph.graph.outputs[0]]
        graph.node(op, inputs, [graph.tensor((2,), "int32")], op.title())
    with pytest.raises(ValueError, match=r"Node number 1 \(DIV\)") as caught:
        tv.trace(graph.load(tmp_path), np.int32([1, 2]))
    trace = caught.value.tensorviz_trace
    assert [step.op for step in trace.steps] == ["SUB"]


@pytest.mark.parametrize(
    ("args", "kind", "words"),
    [
        ((), TypeError, "takes the inputs"),
        ((X, X), TypeError, "takes the inputs"),
        ((X[0],), ValueError, r"has shape \(1, 3\), but got \(3,\)"),
        ((X * 1j,), TypeError, "cannot hold the complex64"),
        (([["a", "b", "c"]],), TypeError, "cannot hold"),
    ],
)
def test_bad_inputs(tmp_path, args, kind, words):
    with pytest.raises(kind, match=words) as caught:
        chain().load(tmp_path)(*args)
    assert isinstance(caught.value, tv.TensorvizError)


@pytest.mark.parametrize("op", ["Mystery", "FlexErf"])
def test_an_unregistered_op(tmp_path, op):
    graph = Graph()
    graph.node(op, [graph.input((2,))], (2,))
    with pytest.raises(tv.TensorvizError, match=rf"no kernel for its op {op}\."):
        graph.load(tmp_path)


def test_damaged_files():
    content = chain().content()
    for length in range(8, len(content) - 8, 16):
        with pytest.raises(tv.TensorvizError, match="damaged"):
            Model(content[:length], "cut.tflite")
    graph = chain()
    graph.graph.operators[1].inputs = [99]
    with pytest.raises(tv.TensorvizError, match="damaged"):
        Model(graph.content(), "wrong.tflite")


def test_without_litert(tmp_path):
    (tmp_path / "m.tflite").write_bytes(chain().content())
    code = "import sys, tensorviz as tv; sys.modules['ai_edge_litert'] = None; tv.load(sys.argv[1])"
    command = [sys.executable, "-c", code, str(tmp_path / "m.tflite")]
    assert (
        "pip install ai-edge-litert"
        in subprocess.run(command, capture_output=True, text=True).stderr
    )
