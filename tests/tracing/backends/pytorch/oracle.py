"""Hold the rule of one ATen call to what the kernel does with planted NaNs."""

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import tensorviz as tv
from tensorviz.ops import needs_values

LARGEST = 1500
PLANTED = 4


class Calls(TorchDispatchMode):
    """Collects the ATen calls that some code makes, with copies of their arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = tensors_in((args, kwargs))
        if all(t.layout is torch.strided and t.numel() <= LARGEST for t in tensors):
            self.calls.append((func, *copied((args, kwargs or {}))))
        return func(*args, **kwargs or {})


def tensors_in(nest):
    return [x for x in tree_leaves(nest) if isinstance(x, torch.Tensor)]


def copied(nest):
    return tree_map(lambda x: x.detach().clone() if isinstance(x, torch.Tensor) else x, nest)


def plant(nest, position, index):
    nest = copied(nest)
    tensors_in(nest)[position][index] = torch.nan
    return nest


def record(func, args, kwargs):
    args, kwargs = copied((args, kwargs))
    steps = tv.trace(lambda: (func(*args, **kwargs), None)[1]).steps
    return steps[-1] if len(steps) else None


def run(func, args, kwargs):
    """Give the results of a call on copies, and after them any noise or running statistics."""
    args, kwargs = copied((args, kwargs))
    torch.manual_seed(0)
    results = tensors_in(func(*args, **kwargs))
    results += args[1:2] if func is torch.ops.aten.rrelu_with_noise.default else ()
    return [*results, *(args[3:5] if "batch_norm" in func.name() and args[5] is True else ())]


def check(func, args, kwargs, rng):
    """Give `None` without a rule, or else whether the rule claims no more than the kernel does.

    A rule that misses an element which a NaN does reach fails here.
    """
    before, given = run(func, args, kwargs), tensors_in((args, kwargs))
    step, tight = record(func, args, kwargs), True
    if step is None or len(step.inputs) != len(given):  # It does nothing, or takes only a shape.
        return True
    for output, made in enumerate(step.outputs):
        if made.dtype.kind not in "fc" or not 0 < made.size <= 8 * LARGEST:
            continue
        if (relation := step.relation(output)) is None:
            return None
        healthy = before[output].isfinite().resolve_conj().numpy()
        for position, tensor in enumerate(given):
            if not (tensor.is_floating_point() or tensor.is_complex()) or not tensor.numel():
                continue
            if position == 2 and "grid_sampler" in func.name():  # The kernel would crash.
                continue
            for flat in rng.permutation(tensor.numel())[:PLANTED]:
                index = tuple(map(int, np.unravel_index(flat, tensor.shape)))
                planted = plant((args, kwargs), position, index)
                try:
                    after = run(func, *planted)[output]
                except RuntimeError:  # Some kernels refuse a NaN.
                    continue
                if after.shape != made.shape or not tensor[index].isfinite():
                    continue
                if needs_values(step.name):  # Where a sort puts an element depends on its value.
                    relation = record(func, *planted).relation(output)
                reached = after.isnan().numpy() & healthy
                claimed = claims(relation, step, position, index, reached)
                assert not (reached & ~claimed).any(), (
                    f"{func}: a NaN at {index} of input {position} reaches more of output {output}"
                )
                tight &= not (claimed & healthy & ~reached).any()
    return tight


def claims(relation, step, position, index, reached):
    """Give what a rule says that one element feeds, once its three methods are seen to agree."""
    marked = [None] * len(step.inputs)
    marked[position] = np.zeros(step.inputs[position].shape, bool)
    marked[position][index] = True
    claimed = relation.forward(marked)
    for wanted in (claimed & reached, ~claimed):
        wanted, feeds = np.asarray(wanted), bool((wanted & claimed).any())
        if wanted.any():
            used = relation.backward(wanted)[position]
            assert feeds == bool(used is not None and used[index]), f"{step.name}: backward"
            listed = relation.sources(tuple(np.argwhere(wanted)[-1].tolist()))[position].tolist()
            assert feeds == (list(index) in listed), f"{step.name}: sources"
    return claimed
