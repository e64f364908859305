"""Random programs in which NaNs are born on several lines and then mixed, with an oracle.

Every birth is the logarithm of a planted negative number. The oracle plants one at a time and
runs the program untraced, so it knows which births really reach each output element.
"""

import runpy

import numpy as np

SIDE = 4
BIRTHS = 3

# {a} and {b} are earlier variables, {i} and {j} positions, {k} an axis.
PORTABLE = [
    "{v} = {a} + {b}",
    "{v} = {a} * 0.5 - {b}[{i}]",
    "{v} = {a}.T * 1.0",
    "{v} = xp.tanh({a})",
    "{v} = xp.roll({a}, {i}, {k})",
    "{v} = xp.where(mask, {a}, {b})",
    "{v} = xp.where(mask.T, {a}, 1.0)",
    "{v} = xp.concatenate([{a}[:2], {b}[2:]])",
    "{v} = {a}.reshape(2, 8).T.reshape(4, 4) * 1.0",
    "{v} = xp.cumsum({a}, {k})",
    "{v} = xp.where(mask, {a}.sum({k}), {b})",
    "{v} = xp.where(mask, xp.tanh({a} @ {b}), 0.0)",
    "{v} = xp.stack([{a}[{i}], {b}[{j}], {a}[:, {j}], {b}[:, {i}]])",
    "{v} = xp.tril({a}) + xp.triu({b}, 2)",
    "{v} = {a}[:, [{i}, {j}, 0, 3]]",
]
IN_PLACE = [
    "{v} = {a} * 1.0; {v}[{i}] = {b}[:, {j}]",
    "{v} = {a} * 1.0; view = {v}[1:, :2]; view += {b}[:3, 2:]",
    "{v} = {a} * 1.0; view = {v}.T; view[{i}] = 0.5; {v} = {v} * 1.0",
    "{v} = {a} * 1.0; view = {v}[{i}]; {v}[:, {j}] = {b}[0]; {v} = {b} * 0.5 + view",
    "{v} = {a} * 1.0; {v}[{i}, {j}] = float({b}[{j}, {i}]) * 2",
    "{v} = {a} * 1.0; {v}[mask] = 2.0",
]
NUMPY_ONLY = [
    "{v} = xp.array({a}.tolist())",
    "{v} = xp.asarray([[x + 1 for x in row] for row in {a}])",
    "{v} = {a}.copy(); xp.add({b}, 1.0, out={v}[::-1], where=mask)",
    "{v} = {a}.copy(); {v}[{i}], {v}[{j}] = {b}[{j}], {b}[{i}]",
    "{v} = {a}.copy(); {v}[{i}, {j}] = sum(x * y for x, y in zip({b}[0], {a}[1]))",
    "{v} = {a}.copy(); {v}.ravel()[{i}::5] *= {b}[{j}, 0]",
    "{v} = xp.einsum('ij,jj->ij', {a}, {b})",
    "{v} = xp.pad({a}, 1, 'reflect')[:4, 2:]",
]


def write(folder, seed, templates, length=7):
    """Write a program, and give its `run(xp, mask, *seeds)`. Birth k is on line k + 2."""
    rng = np.random.default_rng(seed)
    names = [f"v{k}" for k in range(BIRTHS)]
    lines = [f"def run(xp, mask, {', '.join(f's{k}' for k in range(BIRTHS))}):"]
    lines += [f"    {name} = xp.log(s{k})" for k, name in enumerate(names)]
    for _ in range(length):
        (i, j), k = rng.integers(SIDE, size=2), rng.integers(2)
        a, b = rng.permutation([names[-1], rng.choice(names)])
        names.append(f"v{len(names)}")
        lines.append("    " + rng.choice(templates).format(v=names[-1], a=a, b=b, i=i, j=j, k=k))
    path = folder / f"program_{seed}.py"
    path.write_text("\n".join([*lines, f"    return {names[-1]}", ""]))
    return runpy.run_path(str(path))["run"]


def check(trace, run, xp, seed, convert=np.asarray):
    """Hold every element's origin to the oracle. Give the number of NaNs that were checked."""
    rng = np.random.default_rng(seed)
    mask = rng.random((SIDE, SIDE)) < 0.5
    clean = rng.uniform(0.5, 2, (BIRTHS, SIDE, SIDE)).astype(np.float32)
    births = {(k, *rng.integers(SIDE, size=2).tolist()) for k in range(BIRTHS) for _ in range(2)}

    def arguments(planted):
        seeds = clean.copy()
        seeds[tuple(np.array(list(planted)).T)] = -1
        return xp, convert(mask), *(convert(each.copy()) for each in seeds)

    with np.errstate(all="ignore"):
        reach = {birth: np.isnan(np.array(run(*arguments([birth])).tolist())) for birth in births}
        traced = trace(run, *arguments(births))
    for index in np.ndindex(SIDE, SIDE):
        origin = traced.origin(index=index)
        true = {birth for birth in births if reach[birth][index]}
        assert (origin is None) == (not true), index
        if origin is not None:
            assert (origin.line - 2, *origin.index) in true, (index, origin)
            assert origin.exact, origin
    affected = {}
    for (k, *_), reached in reach.items():
        affected[k + 2] = affected.get(k + 2, False) | reached
    counts = {line: reached.sum() for line, reached in affected.items() if reached.any()}
    assert {origin.line: origin.spoils for origin in traced.origins()} == counts
    return int(np.logical_or.reduce(list(reach.values())).sum())
