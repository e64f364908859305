"""All that a trace answers, as plain data, so that a loaded one can be held to the live one.

    python -m tests.files.traces.answers FOLDER

writes the answers of each saved trace beside it, in a process that cannot import a framework.
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np

import tensorviz as tv
from tensorviz.widgets.debugger.presenter import DebuggerPresenter
from tensorviz.widgets.render.wire import pack

STEPS, ELEMENTS = 25, 3


def answers(trace, steps=STEPS):
    rng = np.random.default_rng(0)
    chosen = [trace.steps[n] for n in sorted(rng.permutation(len(trace.steps))[:steps].tolist())]
    found = {
        "text": str(trace),
        "origin": of_origin(trace.origin()),
        "origins": [*map(of_origin, trace.origins())],
        "steps": [(repr(step), step.file, step.phase, step.module) for step in trace.steps[:2000]],
        "results": [[*of_elements(trace, value, rng, 16)] for value in trace.ends[:4]],
        "debugger": [*of_debugger(trace, chosen[-4:])],
    }
    for step in chosen:
        found[f"step {step.number}"] = [
            [
                attempt(lambda v=v: zlib.crc32(v.load().tobytes()))
                for v in (*step.inputs, *step.outputs)
            ],
            [*of_elements(trace, step.outputs[-1], rng, ELEMENTS)],
            [
                attempt(lambda i=i, s=step: [x[:50].tolist() for x in s.sources(i)])
                for i in elements(step.outputs[0], rng, 2)
            ],
        ]
    return json.loads(json.dumps(found))


def attempt(ask):
    try:
        return ask()
    except LookupError as error:
        return str(error)


def elements(value, rng, count):
    """Pick some elements, bad ones first."""
    if not value.size or value.size > 2**22:
        return []
    flats = (
        rng.integers(value.size, size=count).tolist() if value.size > count else range(value.size)
    )
    if not value.finite and not value.lazy:
        flats = [
            *rng.permutation(np.flatnonzero(value.where("nan") | value.where("inf")))[:2],
            *flats,
        ]
    return [tuple(map(int, np.unravel_index(flat, value.shape))) for flat in flats]


def of_elements(trace, value, rng, count):
    for index in elements(value, rng, count):
        yield attempt(lambda i=index: of_origin(trace.origin(value, i)))
        yield attempt(lambda i=index: [*map(repr, trace.follow(value, i, 20))])


def of_origin(origin):
    if origin is None:
        return None
    path = [(hop.step.number, hop.line, repr(hop)) for hop in origin.path[-200:]]
    facts = origin.kind, origin.op, origin.file, origin.index, origin.operands, origin.suspect
    return [str(origin), repr(facts), origin.spoils, origin.exact, path, of_origin(origin.root)]


def of_debugger(trace, steps):
    debugger = DebuggerPresenter(trace)
    yield zlib.crc32(pack(debugger.state()))
    for step in steps:
        debugger.answer("go", {"step": step.number})
        yield zlib.crc32(pack(debugger.state()))


if __name__ == "__main__":
    sys.modules.update(
        dict.fromkeys(["torch", "jax", "jaxlib", "scipy", "pandas", "ai_edge_litert"])
    )
    for path in Path(sys.argv[1]).glob("*.tvtrace"):
        path.with_suffix(".json").write_text(json.dumps(answers(tv.load(path))))
