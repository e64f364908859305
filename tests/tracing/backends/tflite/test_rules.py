"""Each rule is held to what a planted NaN does in LiteRT's own kernel."""

import numpy as np
import pytest

import tensorviz as tv
from tests.ops.oracle import assert_matches, observe, plant
from tests.tracing.backends.tflite.building import Graph

i32 = np.int32
IMAGE = (1, 3, 4, 2)
SAME, VALID = {"padding": 0}, {"padding": 1}
STRIDES = {"strideH": 2, "strideW": 1}
POOL = {"filterHeight": 2, "filterWidth": 3, **STRIDES}

UNARY = """SQUARE SQRT RSQRT SIN COS NEG ABS FLOOR CEIL ROUND LOGISTIC TANH ELU GELU
    HARD_SWISH LOG_SOFTMAX"""
BINARY = "ADD ADD_N SUB MUL DIV POW SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD ATAN2"
# The op, its inputs (a shape is a float input), its outputs' shapes, its options and their values.
EXACT = [
    *((op, [(2, 3)], [(2, 3)]) for op in UNARY.split()),
    *((op, [(2, 3), (2, 3)], [(2, 3)]) for op in BINARY.split()),
    ("MUL", [(2, 1), (3,)], [(2, 3)]),
    ("SELECT", [np.array([True, False]), (2, 2), (2, 2)], [(2, 2)]),
    ("SELECT_V2", [np.array([True, False]), (2, 2), (2, 1)], [(2, 2)]),
    ("SOFTMAX", [(2, 3)], [(2, 3)], "Softmax", {"beta": 1}),
    ("SUM", [(2, 3, 2), i32([0, -1])], [(3,)], "Reducer", {}),
    ("MEAN", [(2, 3), i32([1])], [(2, 1)], "Reducer", {"keepDims": True}),
    ("REDUCE_PROD", [(2, 3), i32([0])], [(3,)], "Reducer", {}),
    ("CUMSUM", [(2, 3), np.array(1, i32)], [(2, 3)], "Cumsum", {"reverse": True}),
    ("CUMSUM", [(2, 3), np.array(-1, i32)], [(2, 3)], "Cumsum", {"exclusive": True}),
    ("FULLY_CONNECTED", [(2, 3), (4, 3), (4,)], [(2, 4)], "FullyConnected", {}),
    ("FULLY_CONNECTED", [(2, 2, 2), (3, 4), -1], [(2, 3)], "FullyConnected", {}),
    ("BATCH_MATMUL", [(2, 3, 2), (3, 4)], [(2, 2, 4)], "BatchMatMul", {"adjX": True}),
    ("CONV_2D", [IMAGE, (2, 2, 2, 2), (2,)], [(1, 1, 3, 2)], "Conv2D", VALID | STRIDES),
    ("RESHAPE", [(2, 3), i32([3, 2])], [(3, 2)]),
    ("SQUEEZE", [(2, 1)], [(2,)], "Squeeze", {}),
    ("CAST", [(2,)], [(2,)]),
    ("EXPAND_DIMS", [(2, 3), i32([1])], [(2, 1, 3)]),
    ("TRANSPOSE", [(2, 3, 2), i32([1, 2, 0])], [(3, 2, 2)]),
    ("BROADCAST_TO", [(3,), i32([2, 3])], [(2, 3)]),
    ("FILL", [i32([2]), ()], [(2,)]),
    ("TILE", [(2, 2), i32([2, 1])], [(4, 2)]),
    ("REVERSE_V2", [(2, 3), i32([1])], [(2, 3)]),
    ("CONCATENATION", [(2, 1), (2, 2)], [(2, 3)], "Concatenation", {"axis": -1}),
    ("PACK", [(2,), (2,)], [(2, 2)], "Pack", {"valuesCount": 2, "axis": 1}),
    ("UNPACK", [(3, 2)], [(3,), (3,)], "Unpack", {"num": 2, "axis": 1}),
    ("SPLIT", [np.array(1, i32), (2, 4)], [(2, 2), (2, 2)], "Split", {"numSplits": 2}),
    ("SPLIT_V", [(3,), i32([1, 2]), np.array(0, i32)], [(1,), (2,)], "SplitV", {"numSplits": 2}),
    ("SLICE", [(3, 3), i32([1, 0]), i32([-1, 2])], [(2, 2)]),
    (
        "STRIDED_SLICE",
        [(2, 4), i32([1, 0]), i32([2, 0]), i32([1, -2])],
        [(2,)],
        "StridedSlice",
        {"shrinkAxisMask": 1, "beginMask": 2, "endMask": 2},
    ),
    ("PAD", [(2, 2), i32([[1, 0], [0, 2]])], [(3, 4)]),
    ("PADV2", [(2,), i32([[1, 1]]), ()], [(4,)]),
    ("MIRROR_PAD", [(3,), i32([[2, 1]])], [(6,)], "MirrorPad", {"mode": 1}),
    ("GATHER", [(2, 3), i32([2, 0, 2])], [(2, 3)], "Gather", {"axis": 1}),
    (
        "GATHER",
        [(2, 2, 3), i32([[2, 0], [1, 1]])],
        [(2, 2, 2)],
        "Gather",
        {"axis": 2, "batchDims": 1},
    ),
    ("DYNAMIC_UPDATE_SLICE", [(3, 3), (1, 2), i32([1, 5])], [(3, 3)]),
    ("SPACE_TO_BATCH_ND", [(2, 3, 2, 1), i32([2, 3]), i32([[1, 0], [0, 1]])], [(12, 2, 1, 1)]),
    ("BATCH_TO_SPACE_ND", [(12, 2, 1, 1), i32([2, 3]), i32([[1, 0], [0, 1]])], [(2, 3, 2, 1)]),
    ("GATHER_ND", [(2, 3), i32([[1, 2], [0, 0]])], [(2,)]),
    ("EMBEDDING_LOOKUP", [i32([2, 0]), (3, 2)], [(2, 2)]),
    ("DEPTH_TO_SPACE", [(1, 1, 2, 8)], [(1, 2, 4, 2)], "DepthToSpace", {"blockSize": 2}),
    ("SPACE_TO_DEPTH", [(1, 2, 4, 2)], [(1, 1, 2, 8)], "SpaceToDepth", {"blockSize": 2}),
    *(
        (
            "RESIZE_NEAREST_NEIGHBOR",
            [IMAGE, i32([5, 3])],
            [(1, 5, 3, 2)],
            "ResizeNearestNeighbor",
            s,
        )
        for s in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    ),
]
# Kernels differ on whether a NaN wins a maximum or meets a zero, so a rule may name more.
COVERED = [
    *((op, [(3,)], [(3,)]) for op in ("LOG", "EXP")),
    ("AVERAGE_POOL_2D", [IMAGE], [(1, 2, 4, 2)], "Pool2D", SAME | POOL),
    *((op, [(3,)], [(3,)]) for op in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "SIGN")),
    ("LEAKY_RELU", [(3,)], [(3,)], "LeakyRelu", {"alpha": 0.1}),
    ("PRELU", [(2, 3), (3,)], [(2, 3)]),
    ("L2_NORMALIZATION", [(2, 3)], [(2, 3)], "L2Norm", {}),
    ("L2_POOL_2D", [IMAGE], [(1, 2, 4, 2)], "Pool2D", SAME | POOL),
    ("REDUCE_MIN", [(2, 3), i32([1])], [(2,)], "Reducer", {}),
    ("MINIMUM", [(3,), (3,)], [(3,)]),
    ("MAXIMUM", [(3,), (3,)], [(3,)]),
    ("REDUCE_MAX", [(2, 3), i32([0])], [(3,)], "Reducer", {}),
    ("MAX_POOL_2D", [IMAGE], [(1, 1, 2, 2)], "Pool2D", VALID | POOL),
    ("CONV_2D", [IMAGE, (2, 3, 2, 2), (2,)], [(1, 2, 4, 2)], "Conv2D", SAME | STRIDES),
    (
        "DEPTHWISE_CONV_2D",
        [IMAGE, (1, 2, 2, 4), (4,)],
        [(1, 2, 4, 4)],
        "DepthwiseConv2D",
        SAME | STRIDES | {"depthMultiplier": 2, "dilationWFactor": 2},
    ),
    *(
        ("TRANSPOSE_CONV", [i32(shape), (1, 3, 2, 2), IMAGE], [shape], "TransposeConv", s | STRIDES)
        for shape, s in (((1, 6, 4, 1), SAME), ((1, 7, 5, 1), VALID))
    ),
    *(
        ("RESIZE_BILINEAR", [IMAGE, i32([5, 7])], [(1, 5, 7, 2)], "ResizeBilinear", s)
        for s in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    ),
]


def relations(folder, op, inputs, shapes, options=None, settings=None):
    """Yield, per output of a model of one node, its relation, its runner and its operands."""
    graph, rng = Graph(), np.random.default_rng(0)
    tensors = [graph.input(x) if isinstance(x, tuple) else x for x in inputs]
    graph.node(op, tensors, [graph.tensor(shape) for shape in shapes], options, **settings or {})
    model = graph.load(folder)
    given = [rng.uniform(0.2, 0.8, x).astype(np.float32) for x in inputs if isinstance(x, tuple)]
    (step,) = tv.trace(model, *given).steps
    for output in range(len(shapes)):

        def run(arrays, output=output):
            result = model(*(x for x in arrays if x.dtype.kind == "f"))
            return result[output] if len(shapes) > 1 else result

        yield step.relation(output), run, [value.load() for value in step.inputs]


@pytest.mark.parametrize("case", EXACT, ids=lambda case: case[0])
def test_rules_meet_the_oracle(tmp_path, case):
    for relation, run, arrays in relations(tmp_path, *case):
        assert_matches(relation, run, arrays)


@pytest.mark.parametrize("case", COVERED, ids=lambda case: case[0])
def test_rules_cover_what_a_nan_or_a_large_value_reaches(tmp_path, case):
    for relation, run, arrays in relations(tmp_path, *case):
        for probe in (plant, lambda value: value + 100):
            shape, seen = observe(run, arrays, probe)
            for index in np.ndindex(shape):
                for sources, reach in zip(relation.sources(index), seen, strict=True):
                    true = [] if reach is None else np.argwhere(reach[(..., *index)]).tolist()
                    assert all(each in sources.tolist() for each in true)
                    assert len(sources) <= 12
