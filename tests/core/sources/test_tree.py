import dataclasses
from collections import namedtuple

import jax
import numpy as np
import pytest
import torch
import xarray as xr

import tensorviz as tv
from tensorviz.core.sources.tree import leaves

X = np.zeros(2)


def paths(obj, **options):
    return [path for path, _ in leaves(obj, **options)]


def test_containers():
    state = dataclasses.make_dataclass("State", ["w", "note"])(X, "text")
    obj = {"layers": [state, namedtuple("Pair", "m v")(1.0, X)], 3: [[1, 2]], "none": None}
    assert paths(obj) == ["layers[0].w", "layers[1].m", "layers[1].v", "[3]"]
    assert set(paths(obj, others=True)) - set(paths(obj)) == {"layers[0].note", "none"}
    assert paths(X) == [""]
    assert paths(xr.Dataset({"t": ("x", X)})) == ["t"]


def test_registered_pytree():
    @jax.tree_util.register_pytree_with_keys_class
    class Box:
        def tree_flatten_with_keys(self):
            return [(jax.tree_util.GetAttrKey("inside"), {"w": X})], None

        @classmethod
        def tree_unflatten(cls, extra, children):
            return cls()

    assert paths({"box": Box()}) == ["box.inside.w"]


def test_module_with_gradients():
    model = torch.nn.Sequential(
        torch.nn.Linear(2, 2, bias=False), torch.nn.BatchNorm1d(2, affine=False)
    )
    output = model(torch.ones(3, 2))
    output.sum().backward()
    assert paths(model)[:3] == ["0.weight", "0.weight.grad", "1.running_mean"]
    assert paths(model, gradients=False) == paths(model.state_dict())
    assert paths([output]) == ["[0]"]


def test_cycles_are_cut_but_shared_parts_are_listed():
    shared = {"x": X}
    obj = {"a": shared, "b": shared, "list": [X]}
    obj["self"] = obj
    obj["list"].append(obj["list"])
    assert paths(obj) == ["a.x", "b.x", "list[0]"]


@pytest.mark.parametrize(("width", "depth"), [(1, 100), (2, 40)])
def test_limits(width, depth):
    obj = {}
    for _ in range(depth):
        obj = dict.fromkeys(range(width), obj)
    with pytest.raises(tv.TensorvizError, match="Pass a part"):
        leaves(obj)
