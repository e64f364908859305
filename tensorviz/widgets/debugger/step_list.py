"""The rows of the debugger's list of steps, of which only those on the screen are ever made."""

import bisect
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from tensorviz.tracing.model import History
from tensorviz.widgets.debugger.folding import Folder, Loop, Module, Part

__all__ = ["Row", "StepList"]

_MANY_ITERATIONS = 12


class Row(NamedTuple):
    """One step or, with a `fold`, the heading of several."""

    steps: range
    depth: int
    fold: Hashable = None
    label: str = ""


class _Block(NamedTuple):
    """Rows of one sort. `numbers` are their steps, if they are not folds."""

    length: int
    row: Callable[[int], Row]
    numbers: Sequence[int] = ()


class StepList:
    """A trace's steps, folded by loop and by module, or else some chosen ones in a flat list.

    `version` changes whenever the rows do.
    """

    def __init__(self, history: History) -> None:
        self.version = 0
        self.opened: set[Hashable] = set()
        self._all = range(len(history))
        self._folder = Folder(history)
        self._revealed: set[Hashable] = set()
        self.choose(None)

    @property
    def has_folds(self) -> bool:
        """Whether the trace has any loop or module to fold."""
        return not all(isinstance(part, range) for part in self._folder.parts(self._all))

    @property
    def period(self) -> int:
        """The steps per iteration of the loop with most iterations if it has many, or else 1."""
        loops = [part for part in self._folder.parts(self._all) if isinstance(part, Loop)]
        loop = max(loops, key=lambda loop: loop.iterations, default=None)
        if loop is None or loop.iterations < _MANY_ITERATIONS:
            return 1
        return len(loop.steps(0, loop.iterations)) // loop.iterations

    def choose(self, numbers: Sequence[int] | None) -> None:
        """List only these steps, given in order; with None, list all of them, folded."""
        self._chosen = numbers
        self._lay_out()

    def toggle(self, position: int) -> None:
        """Open or close the fold in a row."""
        fold = self[position].fold
        self.opened ^= {fold}
        self._revealed.discard(fold)
        self._lay_out()

    def reveal(self, number: int) -> None:
        """Open the folds that hide a step, and close the ones that were opened for the last."""
        if self._chosen is None and self.find(number) is None:
            self.opened -= self._revealed
            self._revealed = set(self._folds_around(number)) - self.opened
            self.opened |= self._revealed
            self._lay_out()

    def find(self, number: int) -> int | None:
        """Give the row of a step, if it has one."""
        for offset, block in zip(self._offsets, self._blocks, strict=False):
            at = bisect.bisect_left(block.numbers, number)
            if at < len(block.numbers) and block.numbers[at] == number:
                return offset + at
        return None

    def iteration(self, number: int) -> int | None:
        """Give the iteration of the run's outermost loop in which a step ran, if there is one."""
        loops = (part for part in self._folder.parts(self._all) if isinstance(part, Loop))
        return next(
            (iteration for loop in loops if (iteration := loop.iteration(number)) is not None), None
        )

    def __len__(self) -> int:
        return self._offsets[-1]

    def __getitem__(self, position: int) -> Row:
        block = bisect.bisect_right(self._offsets, position) - 1
        return self._blocks[block].row(position - self._offsets[block])

    def _lay_out(self) -> None:
        if self._chosen is None:
            self._blocks = list(self._blocks_of(self._folder.parts(self._all), 0))
        else:
            self._blocks = [_plain(self._chosen, 0)]
        self._offsets = [0, *accumulate(block.length for block in self._blocks)]
        self.version += 1

    def _blocks_of(self, parts: list[Part], depth: int) -> Iterator[_Block]:
        for part in parts:
            if isinstance(part, range):
                yield _plain(part, depth)
            elif isinstance(part, Loop):
                yield from self._iterations(part, depth)
            else:
                yield _single(Row(part.steps, depth, part, part.label))
                if part in self.opened:
                    yield from self._blocks_of(self._folder.parts(*part), depth + 1)

    def _iterations(self, loop: Loop, depth: int) -> Iterator[_Block]:
        """Give a loop's open iterations. The rest share a row, unless the loop is open."""
        listed = loop in self.opened
        if listed:
            yield _single(_several_iterations(loop, 0, loop.iterations, depth))
            depth += 1
        opened = sorted(f[1] for f in self.opened if isinstance(f, tuple) and f[0] is loop)
        first = 0
        for iteration in [*opened, loop.iterations]:
            if listed or iteration - first < 2:
                yield _Block(iteration - first, partial(_one_iteration, loop, first, depth))
            else:
                yield _single(_several_iterations(loop, first, iteration, depth))
            if iteration < loop.iterations:
                yield _single(_one_iteration(loop, iteration, depth))
                inside = self._folder.parts(loop.steps(iteration, iteration + 1), loop.path)
                yield from self._blocks_of(inside, depth + 1)
            first = iteration + 1

    def _folds_around(self, number: int) -> Iterator[Hashable]:
        waiting = list(self._folder.parts(self._all))
        while waiting:
            part = waiting.pop()
            if isinstance(part, Module) and number in part.steps:
                yield part
                waiting = list(self._folder.parts(*part))
            elif isinstance(part, Loop) and (iteration := part.iteration(number)) is not None:
                yield part, iteration
                waiting = list(self._folder.parts(part.steps(iteration, iteration + 1), part.path))


def _plain(numbers: Sequence[int], depth: int) -> _Block:
    return _Block(len(numbers), lambda i: Row(range(numbers[i], numbers[i] + 1), depth), numbers)


def _single(row: Row) -> _Block:
    return _Block(1, lambda _: row)


def _one_iteration(loop: Loop, first: int, depth: int, offset: int = 0) -> Row:
    iteration = first + offset
    return Row(
        loop.steps(iteration, iteration + 1), depth, (loop, iteration), f"iteration {iteration}"
    )


def _several_iterations(loop: Loop, first: int, stop: int, depth: int) -> Row:
    return Row(loop.steps(first, stop), depth, loop, f"iterations {first}–{stop - 1}")
