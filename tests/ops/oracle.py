"""The planted-NaN oracle: put a NaN in one input element and see which outputs take it."""

import warnings

import numpy as np

from tensorviz.ops import Call, Held, Operand, relate


def substitute(argument, replace):
    """Rebuild an argument with `replace` applied to each array in it."""
    if isinstance(argument, np.ndarray | np.generic):
        return replace(argument)
    if isinstance(argument, list | tuple):
        return type(argument)(substitute(item, replace) for item in argument)
    if isinstance(argument, dict):
        return {name: substitute(item, replace) for name, item in argument.items()}
    return argument


def run_on(function, args, kwargs, arrays):
    """Call on copies of `arrays`. A function that returns None has changed its first argument."""
    copies = (array.copy(order="K") for array in arrays)
    args, kwargs = substitute((args, kwargs), lambda _: next(copies))
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        result = function(*args, **kwargs)
    result = args[0] if result is None else result
    several = isinstance(result, tuple) or (
        isinstance(result, list) and result and isinstance(result[0], np.ndarray)
    )
    return [np.asarray(item) for item in (result if several else [result])]


def record(name, function, /, *args, **kwargs):
    """Run a function and describe it as a recorder would."""
    arrays = []

    def operand(array):
        arrays.append(np.asarray(array))
        return Operand(len(arrays) - 1)

    marked_args, marked_kwargs = substitute((args, kwargs), operand)
    outputs = run_on(function, args, kwargs, arrays)
    return Call(name, marked_args, marked_kwargs, [*map(Held, arrays)], [*map(Held, outputs)])


def plant(value):
    return np.nan


def nudge(value):
    """For ops that skip or move a NaN: change the value a little, too little to reorder any."""
    return value + 1e-7


def observe(run, arrays, probe):
    """Return, per input, a mask of shape (*input, *output), or None if it holds no floats."""
    before = run(arrays)
    seen = []
    for position, array in enumerate(arrays):
        if array.dtype.kind not in "fc":
            seen.append(None)
            continue
        reach = np.zeros(array.shape + before.shape, bool)
        for index in np.ndindex(array.shape):
            changed = array.copy(order="K")
            changed[index] = probe(changed[index])
            after = run([*arrays[:position], changed, *arrays[position + 1 :]])
            if probe is plant:
                reach[index] = np.isnan(after)
            else:
                reach[index] = (after != before) & ~(np.isnan(after) & np.isnan(before))
        seen.append(reach)
    return before.shape, seen


def assert_matches(relation, run, arrays, probe=plant, selectors=()):
    """Hold `sources`, `forward` and `backward` to what `run(arrays)` does.

    Inputs that hold no floats cannot take a NaN, and are checked only if they are among
    `selectors`, which must feed nothing.
    """
    shape, seen = observe(run, arrays, probe)
    for position in selectors:
        seen[position] = np.zeros(arrays[position].shape + shape, bool)
    known = [(position, reach) for position, reach in enumerate(seen) if reach is not None]
    for index in np.ndindex(shape):
        sources = relation.sources(index)
        assert len(sources) == len(arrays)
        for position, reach in known:
            found, expected = sources[position], np.argwhere(reach[(..., *index)])
            assert found.dtype == np.int64
            assert (found.shape, found.tolist()) == (expected.shape, expected.tolist()), (
                f"sources of {index} in input {position}: {found.tolist()}, "
                f"but the oracle says {expected.tolist()}"
            )
    rng = np.random.default_rng(0)
    assert not relation.forward([None] * len(arrays)).any()
    for share in (0.1, 0.3, 0.6, 1.0):
        wanted = np.asarray(rng.random(shape) < share)
        used = relation.backward(wanted)
        for position, reach in known:
            marked = [None] * len(arrays)
            marked[position] = mask = np.asarray(rng.random(arrays[position].shape) < share)
            fed = relation.forward(marked)
            assert fed.dtype == bool
            assert np.array_equal(fed, reach[mask].any(axis=0)), f"forward from input {position}"
            expected = (reach & wanted).any(axis=tuple(range(mask.ndim, reach.ndim)))
            found = np.zeros(mask.shape, bool) if used[position] is None else used[position]
            assert np.array_equal(found, expected), f"backward to input {position}"


def check(name, function, /, *args, probe=plant, outputs=None, **kwargs):
    """Hold the registered rule for `name` to the oracle, on these arguments."""
    call = record(name, function, *args, **kwargs)
    arrays = [tensor.load() for tensor in call.inputs]
    selectors = [position for position, array in enumerate(arrays) if array.dtype.kind in "biu"]
    for output in outputs or range(len(call.outputs)):
        relation = relate(call, output)
        assert relation is not None, f"{name} has no rule for these arguments"

        def run(changed, output=output):
            return run_on(function, args, kwargs, changed)[output]

        assert_matches(relation, run, arrays, probe, selectors)
