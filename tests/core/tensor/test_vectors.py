"""Cases taken from the tests, sources and formulas of the systems that the library replaces."""

import json
import operator
from pathlib import Path

import numpy as np
import pytest

import tensorviz as tv
from tensorviz import fillers, validators

CASES = json.loads(Path(__file__).with_name("vectors.json").read_text())


def array(spec):
    data = [float(v) if isinstance(v, str) else v for v in spec["data"]]
    return np.array(data, spec["dtype"]).reshape(spec["shape"])


def run_tensor(op, inputs, args):
    return {
        "div": lambda a, b: a.div(b),
        "reverseMinus": lambda a: args["value"] - a,
        "pow": operator.pow,
        "plus": operator.add,
        "getGreaterThanOrEqualToMask": lambda a, b: a.greater_than_or_equal_mask(b),
        "lessThanOrEqual": operator.le,
        "setWithMask": lambda a, mask: a.set_with_mask(mask, args["value"]),
        "max": np.maximum,
        "argMax": lambda a: a.argmax(args.get("axis")).astype(np.int32),  # NumPy's are intp
        "concat": lambda *parts: np.concatenate(parts, args["dimension"]),
        "stack": lambda *parts: np.stack(parts, args["dimension"]),
        "slice": lambda a: a.slice(args["dimension"], args["index"]),
        "diag": lambda a: a.diag(),
    }[op](*inputs)


def run_validator(op, inputs, args):
    def predicate(v):
        return {">": operator.gt}[args["predicate"]["op"]](v, args["predicate"]["value"])

    make = {
        "thatReplaces": lambda: validators.replaces(args["old"], args["new"]),
        "thatExpectsElementwise": lambda: validators.expects_elementwise(predicate),
        "thatExpectsNotToFind": lambda: validators.expects_not_to_find(args["value"]),
    }
    name = args["validator"]
    validator = make[name]() if name in make else getattr(validators, name)
    if not args.get("enabled", True):
        validator.disable()
    return getattr(validator, op)(*inputs)


def run_copy(op, inputs, args):
    tensor = tv.Tensor.ones(args["shape"])
    if op == "copyToNdArrayArgs":
        return tensor.copy_to(tv.Tensor.zeros(args["other_shape"]))
    method = {"readToBufferArgs": tensor.read_to, "writeFromBufferArgs": tensor.write_from}[op]
    return method(np.zeros(args["buffer_size"]))


def run_filler(op, inputs, args):
    renamed = {"min": "low", "max": "high"}
    options = {
        renamed.get(name, name): value.lower() if isinstance(value, str) else value
        for name, value in args.items()
        if name != "shape"
    }
    filler = {name.lower(): getattr(fillers, name) for name in fillers.__all__}[op](**options)
    if op == "msra" and np.prod(args["shape"]) < 1000:  # too few for statistics
        return np.array([filler.fill(np.empty(args["shape"]), seed) for seed in range(1600)])
    return filler.fill(np.empty(args["shape"]), seed=0)


RUNNERS = {
    "keanu_tensor": run_tensor,
    "keanu_validator": run_validator,
    "tf_validator": run_copy,
    "caffe_filler": run_filler,
}
ERRORS = {
    "illegal_argument": (ValueError, "axis|dimension|shape"),
    "tensor_value": (tv.TensorValueError, "Invalid value found"),
    "buffer_overflow": (ValueError, "overflow.* 15 .* 10"),
    "buffer_underflow": (ValueError, "underflow.* 15 .* 10"),
    "check_failed": ((ValueError, TypeError), "bilinear|sparse"),
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_vector(case):
    inputs = [tv.Tensor(array(spec)) for spec in case["inputs"]]
    run = RUNNERS[case["system"]]
    if "error" in case:
        kind, words = ERRORS[case["error"]]
        with pytest.raises(kind, match=words) as caught:
            run(case["op"], inputs, case["args"])
        if "error_mask" in case:
            np.testing.assert_array_equal(caught.value.mask, array(case["error_mask"]), strict=True)
        return
    result, expected = np.asarray(run(case["op"], inputs, case["args"])), case["expected"]
    if expected == "ok":
        assert result.tolist() == [1] * 15 + [0] * 5
    elif "atol" in case:
        np.testing.assert_allclose(result, array(expected), atol=case["atol"], strict=True)
    elif "data" in expected:
        np.testing.assert_array_equal(result, array(expected), strict=True)
    elif "all_within" in expected:
        assert expected["all_within"][0] <= result.min() < result.max() <= expected["all_within"][1]
    elif "nonzero_probability" in expected:
        assert (result != 0).mean() == pytest.approx(expected["nonzero_probability"], rel=0.04)
    else:
        assert result.std() == pytest.approx(expected["std"], rel=0.015)
        assert abs(result.mean()) < 0.02 * expected["std"]
        if "bound" in expected:
            assert 0.999 * expected["bound"] < abs(result).max() <= expected["bound"]
