"""What is known about a trace's steps and values, beyond the records themselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tensorviz.ops.call import Diagnosis, Index
from tensorviz.tracing.model.origin import OriginMasks
from tensorviz.tracing.model.values import Bits, Value

__all__ = ["SideTables"]


@dataclass(eq=False)
class SideTables:
    """The tables about steps are keyed by serial."""

    # From the recorder.
    alive: set[Value] = field(default_factory=set)  # the program still had them at the end
    escaped: set[Value] = field(default_factory=set)  # printed, saved, a parameter or a gradient
    handled: set[Value] = field(default_factory=set)  # used without harm, in a way no step shows

    # From analysis, which keeps here what it could not work out again after eviction.
    origin_masks: dict[Value, OriginMasks] = field(default_factory=dict)
    diagnoses: dict[int, dict[tuple[int, Index], Diagnosis]] = field(default_factory=dict)
    pinned: dict[int, Sequence[Value]] = field(default_factory=dict)  # stay whole with their step
    # Per output, the NaNs and Infs that the op did not give when run again, or None if it failed.
    unexplained: dict[int, list[Bits] | None] = field(default_factory=dict)

    def prune(self, is_held: Callable[[int], bool]) -> None:
        """Forget the steps that are no longer held, and the values that they made."""
        for values in (self.escaped, self.handled):
            values -= {value for value in values if not is_held(value.maker)}
        for table in (self.diagnoses, self.pinned, self.unexplained):
            for serial in [serial for serial in table if not is_held(serial)]:
                del table[serial]
