"""The hops from one element back to where its value came from."""

from collections.abc import Sequence
from functools import cached_property

from tensorviz.core.indexing import format_index
from tensorviz.core.sources.text import exact_text
from tensorviz.tracing.model import Hop, Origin, Step, kind_of
from tensorviz.widgets.code.notation import abridge
from tensorviz.widgets.debugger.folding import module_text
from tensorviz.widgets.render.wire import Json

__all__ = ["ElementPath", "value_text"]

_MOST_SHOWN = 9
_LAST_SHOWN = 4
_LONGEST_NAME = 36


class ElementPath:
    """Hops, the latest first, and the origin that they lead to if the element is not finite."""

    def __init__(self, hops: Sequence[Hop] = (), origin: Origin | None = None) -> None:
        self.hops = hops
        self.origin = origin

    @classmethod
    def to(cls, origin: Origin) -> "ElementPath":
        """Extend an origin's path to the Inf that fed it, and to the suspect number behind that."""
        hops = [*origin.path, *(origin.root.path if origin.root else ())]
        suspect = (origin.root or origin).suspect
        return cls([*hops, suspect] if suspect else hops, origin)

    @cached_property
    def numbers(self) -> dict[int, int]:
        """For each listed step on the path, in run order, the position of its hop."""
        hops = reversed(list(enumerate(self.hops)))
        return dict(sorted((h.step.number, at) for at, h in hops if not h.step.hidden))

    def position(self, step: Step) -> int | None:
        """Give the position of the hop that a step made, if it made one."""
        if not step.hidden:
            return self.numbers.get(step.number)
        return next((at for at, hop in enumerate(self.hops) if hop.step is step), None)

    def crumbs(self, current: int | None) -> list[Json]:
        """Give the hops at both ends, at the births, and around the current one, and the gaps."""
        count = len(self.hops)
        shown = set(range(count)) if count <= _MOST_SHOWN else {0}
        shown.update(range(max(0, count - _LAST_SHOWN), count))
        births = self._births()
        shown.update(births)
        if current is not None:
            shown.update(range(max(0, current - 1), min(count, current + 2)))
        crumbs: list[Json] = []
        expected = 0
        for at in sorted(shown):
            if at > expected + 1:
                crumbs.append({"at": (at + expected) // 2, "text": f"… {at - expected} more"})
            elif at > expected:
                crumbs.append(self._crumb(expected, ""))
            crumbs.append(self._crumb(at, births.get(at, "")))
            expected = at + 1
        return crumbs

    def _births(self) -> dict[int, str]:
        if (origin := self.origin) is None:
            return {}
        last = len(origin.path) - 1
        root = {last + len(origin.root.path): "inf"} if origin.root else {}
        return {last: origin.kind, **root}

    def _crumb(self, at: int, born: str) -> Json:
        hop = self.hops[at]
        step, tensor, index, value = hop.step, hop.tensor, hop.index, hop.value
        name = f"{module_text(step.module)} {step.op}" if step.module else step.source
        if step.op == "input":
            name = tensor.name or "an input"
        elif step.phase == "backward":
            name = f"grad of {name}"
        name = abridge(name or step.op, _LONGEST_NAME)
        finite = value is not None and kind_of(value) is None
        return {
            "at": at,
            "text": f"{name} {format_index(index)}" if index else name,
            "value": value_text(value, brief=True) if finite else "",
            "title": f"{value_text(value)}, from step {step.number} ({step.location.title})",
            "born": born,
        }


def value_text(value: object, *, brief: bool = False) -> str:
    """Write a hop's value, which may be unknown."""
    if value is None:
        return "a value that was not kept"
    text = exact_text(value)
    if brief and len(text) > 6 and "." in text and not text.endswith(")"):
        return f"{float(text):.4g}"
    return text
