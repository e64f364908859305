"""Find the loops and the modules in a run of steps.

Python's loops are not recorded, so a loop is recognised by its repeats: an iteration starts each
time that one op, the loop's anchor, runs again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorviz.tracing.model import History

__all__ = ["Folder", "Loop", "Module", "Part", "module_path", "module_text"]

Numbers = NDArray[np.int64]
Path = tuple[str, ...]

_SHORTEST_LOOP = 12
# With fewer iterations than this, repeats count as a loop only if their lengths are similar.
_MANY_ITERATIONS = 20
_LIKE = 1.25
# The number in `h.3` stays with its list, which would otherwise be a fold of its own.
_SEPARATOR = re.compile(r"\.(?!\d)")
_BACKWARD = "backward:"


@dataclass(frozen=True, eq=False)
class Loop:
    """Iteration `i` is the steps from `bounds[i]` to `bounds[i + 1]`."""

    bounds: Numbers
    path: Path

    @property
    def iterations(self) -> int:
        return len(self.bounds) - 1

    def steps(self, first: int, stop: int) -> range:
        """Give the steps of a range of iterations."""
        return range(int(self.bounds[first]), int(self.bounds[stop]))

    def iteration(self, number: int) -> int | None:
        """Give the iteration in which a step ran, if it is one of the loop's."""
        iteration = int(self.bounds.searchsorted(number, "right")) - 1
        return iteration if 0 <= iteration < self.iterations else None


class Module(NamedTuple):
    """Steps in a row that one part of a model ran, or that all compute gradients."""

    steps: range
    path: Path

    @property
    def label(self) -> str:
        backward = self.path[0] == _BACKWARD
        name = module_text(".".join(self.path[backward:]))
        return f"{'∇ ' * backward}{name}" if name else "backward"


Part = range | Loop | Module


class Folder:
    """Splits stretches of a trace into parts, each only when it is first opened."""

    def __init__(self, history: History) -> None:
        numbers, sketches = history.sketches()
        # Shapes may change from one iteration to the next.
        ops: dict[tuple[object, ...], int] = {}
        codes = [ops.setdefault(sketch[:4], len(ops)) for sketch in sketches]
        self._ops: Numbers = np.array(codes, np.int64)[numbers]
        self._sketches = dict(zip(codes, sketches, strict=True))
        self._parts: dict[tuple[range, Path], list[Part]] = {}

    def parts(self, steps: range, path: Path = ()) -> list[Part]:
        """Give the parts, in order, of some steps that all lie inside the module `path`."""
        if (steps, path) not in self._parts:
            parts: list[Part] = []
            start = steps.start
            for bounds in sorted(_loops(self._ops, steps), key=lambda bounds: int(bounds[0])):
                loop = Loop(bounds, path)
                inside = loop.steps(0, loop.iterations)
                if len(self._common(inside)) == len(path) or inside == steps:
                    parts += [*self._modules(range(start, inside.start), path), loop]
                    start = inside.stop
            self._parts[steps, path] = [*parts, *self._modules(range(start, steps.stop), path)]
        return self._parts[steps, path]

    def _modules(self, steps: range, path: Path) -> Iterator[Part]:
        if not steps:
            return
        ops, inverse = np.unique(self._ops[steps.start : steps.stop], return_inverse=True)
        children: dict[Path, int] = {path: 0}
        codes = [children.setdefault(self._path(op)[: len(path) + 1], len(children)) for op in ops]
        owners = np.array(codes)[inverse]
        edges = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(steps)]
        for first, stop in pairwise(edges):
            run = steps[first:stop]
            yield Module(run, self._common(run)) if owners[first] and len(run) > 1 else run

    def _common(self, steps: range) -> Path:
        ops = np.flatnonzero(np.bincount(self._ops[steps.start : steps.stop]))
        levels = zip(*map(self._path, ops.tolist()), strict=False)
        return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))

    def _path(self, op: int) -> Path:
        sketch = self._sketches[op]
        return (_BACKWARD,) * (sketch.phase == "backward") + module_path(sketch.module)


def module_path(module: str) -> Path:
    """Split a module's name into those of the modules that hold it, and its own."""
    return tuple(_SEPARATOR.split(module)) if module else ()


def module_text(module: str) -> str:
    """Write a module's name. That of a `Sequential`'s layer is a number, which says nothing."""
    return f"module {module}" if module[:1].isdigit() else module


def _loops(ops: Numbers, steps: range) -> Iterator[Numbers]:
    """Give the bounds of the iterations of each outermost loop."""
    waiting = [(steps.start, steps.stop, 2)]
    while waiting:
        start, stop, least = waiting.pop()
        if stop - start < _SHORTEST_LOOP:
            continue
        for first, last in _repeating(ops[start:stop], least):
            low, high = start + first, start + last + 1
            if high - low < _SHORTEST_LOOP:
                continue
            starts = low + _iteration_starts(ops[low:high], least)
            lengths = np.diff(starts if len(starts) > 2 else [*starts, high])
            if len(starts) < _MANY_ITERATIONS and lengths.max() > _LIKE * lengths.min():
                waiting.append((low, high, len(starts) + 1))
                continue
            end = min(high, int(starts[-1] + lengths.max()))
            yield np.append(starts, end)
            waiting += [(low, int(starts[0]), 2), (end, high, 2)]


def _repeating(ops: Numbers, least: int) -> list[tuple[int, int]]:
    """Give the first and last position of each stretch covered by ops that run `least` times."""
    counts, positions = np.bincount(ops), np.arange(len(ops))
    lasts = np.zeros_like(counts)
    np.maximum.at(lasts, ops, positions)
    reach = np.maximum.accumulate(np.where(counts[ops] >= least, lasts[ops], positions))
    ends = np.flatnonzero(reach == positions)
    starts = np.append(0, ends[:-1] + 1)
    long = ends > starts
    return list(zip(starts[long].tolist(), ends[long].tolist(), strict=True))


def _iteration_starts(ops: Numbers, least: int) -> Numbers:
    """Start each iteration at the first op with a usual count: a helper may run twice in one."""
    counts = np.bincount(ops)
    usual = np.bincount(counts[counts >= least]).argmax()
    first = int(((counts >= least) & (counts <= usual))[ops].argmax())
    starts = np.flatnonzero(ops == ops[first])
    begins_earlier = counts[ops[0]] % len(starts) == 0 and (ops[starts - first] == ops[0]).all()
    return starts - first if begins_earlier else starts
