"""The line, the module and the phase that an op belongs to, read off the stack and autograd.

No hook is put on any module: a hook would turn PyTorch's fast paths off, and change results.
"""

import functools
import re
import threading
from array import array
from bisect import bisect_right
from types import CodeType, FrameType
from typing import Any, NamedTuple
from weakref import ref

import torch

from tensorviz.tracing.backends.pytorch import compat
from tensorviz.tracing.backends.pytorch.compat import current_node, next_sequence, sequence_of
from tensorviz.tracing.model import Context, Doubt, Location
from tensorviz.tracing.model.location import location_of
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["SourceInfoReader", "Where"]

_LIBRARY, _USER, _MODULE, _ENGINE, _SEED, _RECOMPUTE, _COMPILED, _START = range(1, 9)
_ROLES = {
    id(compat.MODULE_CALL): _MODULE,
    id(compat.ENGINE_CALL): _ENGINE,
    id(compat.SEEDING): _SEED,
    **dict.fromkeys(map(id, compat.RECOMPUTING), _RECOMPUTE),
}
_ACCUMULATES = 2**64 - 1  # the sequence number of the node that stores a `.grad`
_REGISTERED = re.compile(compat.REGISTERED)
_NOWHERE = Location("<unknown>", 1, (1, 0, 1, 0), "<module>", ())

_COMPILED_NOTE = (
    "A function under torch.compile was run eagerly so that it could be traced. "
    "Compiled, its rounding and its random numbers may differ."
)


class Where(NamedTuple):
    location: Location
    context: Context
    doubt: Doubt | None = None
    inner: bool = False  # it is inside a module that a library defines
    by_hand: bool = False  # it is inside a hook or a `backward` that the user wrote


@functools.lru_cache(maxsize=2**14)
def _context(module: str = "", phase: str = "forward", node: str = "") -> Context:
    return Context("torch", module, phase, node)


class SourceInfoReader:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.last = Where(_NOWHERE, _context())
        self._roles = _ROLES | dict.fromkeys(map(id, recorder.entries), _START)
        self._codes: list[CodeType] = []  # held, so that their ids are not reused
        self._locations: dict[tuple[int, int], Location] = {}
        self._names: dict[int, tuple[ref[Any], str]] = {}  # of modules and their tensors
        # Autograd numbers its nodes as forward ops make them. These say which op made which.
        self._thread = threading.get_ident()
        self._first = self._next = next_sequence()
        self._sequences = array("q")
        self._makers: list[Where] = []
        self._interned: dict[Where, Where] = {}
        self._several_threads = False
        self._sequence, self._derivative = -1, self.last  # the node that ran last

    def is_engine(self, caller: FrameType | None) -> bool:
        """Tell whether ops from this frame belong to a derivative that PyTorch itself defines."""
        return caller is None or self._roles.get(id(caller.f_code)) == _ENGINE

    def find(self, caller: FrameType | None) -> Where:
        """Say where an op comes from. On an accelerator's backward thread it has no caller."""
        node = current_node()
        if node is None or not self.is_engine(caller):
            where = self._on_stack(caller, node)
        elif (sequence := sequence_of(node)) == self._sequence != _ACCUMULATES:
            where = self._derivative
        else:
            made = self._maker_of(node, caller)
            context = _context(made.context.module, "backward", node.name())
            where = self._derivative = Where(made.location, context, made.doubt, True)
            self._sequence = sequence
        if next_sequence() != self._next:
            self._note_maker(where)
        self.last = where
        return where

    def _on_stack(self, frame: FrameType | None, node: Any) -> Where:
        roles, user, module = self._roles, None, None
        special, inner = 0, False
        while frame is not None:
            role = roles.get(id(frame.f_code)) or self._classify(frame.f_code)
            if role == _LIBRARY:
                pass
            elif role == _MODULE:
                if module is None:
                    module, inner = frame, user is None
            elif role == _USER:
                user = user or frame
            elif role == _ENGINE or (role == _START and user):
                break
            elif role == _COMPILED:
                self._recorder.notes[_COMPILED_NOTE] = None
            elif role != _START:
                special = role
            frame = frame.f_back
        name = self._module_name(module) if module else ""
        if node is None:
            phase = "backward" if special == _SEED else "forward"
            location = self._location(user) if user else self.last.location
            return Where(location, _context(name, phase), None, inner)
        made = self._maker_of(node, frame)
        location, doubt = (self._location(user), None) if user else (made.location, made.doubt)
        name = name or made.context.module
        if special == _RECOMPUTE:
            return Where(location, _context(name), doubt, inner)
        context = _context(name, "backward", "" if user else node.name())
        return Where(location, context, doubt, by_hand=user is not None)

    def name_of(self, tensor: Any) -> str | None:
        """Give a tensor's name, if it existed before the trace or belongs to a module."""
        older, own = self._recorder.instrumenter.older_name(tensor), self._registered(tensor)
        if older is None and own is None:
            held, name = self._older_gradients.get(id(tensor), (None, None))
            return name if held and held() is tensor else None
        # Such as a path through an optimiser.
        if older is None or (own and not _REGISTERED.search(older)):
            return own
        return _as_attributes(older)

    @functools.cached_property
    def _older_gradients(self) -> dict[int, tuple[ref[Any], str]]:
        return {
            id(x.grad): (ref(x.grad), f"{self.name_of(x)}.grad")
            for x in self._recorder.instrumenter.older()
            if isinstance(x, torch.Tensor) and x.is_leaf and x.grad is not None
        }

    def in_module_of(self, parameter: Any, context: Context) -> Context:
        """Give a context the module that owns a parameter, if a forward pass has shown that."""
        module = (self._registered(parameter) or "").rpartition(".")[0]
        return _context(module, context.phase, context.derivative)

    def _maker_of(self, node: Any, engine: FrameType | None) -> Where:
        sequence = sequence_of(node)
        position = bisect_right(self._sequences, sequence)
        if position and self._first <= sequence < _ACCUMULATES:
            made = self._makers[position - 1]
            return made._replace(doubt=Doubt.SEVERAL_THREADS) if self._several_threads else made
        caller = self._recorder.user_code.innermost(engine)
        location = self._location(caller) if caller else self.last.location
        if sequence == _ACCUMULATES:
            return Where(location, self.in_module_of(node.variable, _context()))
        return Where(location, _context(), Doubt.UNTRACED_FORWARD)

    def _note_maker(self, where: Where) -> None:
        """Autograd makes an op's node just before the op is dispatched."""
        if threading.get_ident() != self._thread:  # Each thread has its own sequence numbers.
            self._several_threads |= torch.is_grad_enabled()
        else:
            self._next = sequence = next_sequence()
            if not self._makers or where != self._makers[-1]:
                self._sequences.append(sequence - 1)
                self._makers.append(self._interned.setdefault(where, where))

    def _classify(self, code: CodeType) -> int:
        other = _COMPILED if compat.is_compiled_call(code) else _LIBRARY
        role = self._roles[id(code)] = (
            _USER if self._recorder.user_code[code.co_filename] else other
        )
        self._codes.append(code)
        return role

    def _location(self, frame: FrameType) -> Location:
        key = (id(frame.f_code), frame.f_lasti)
        if (location := self._locations.get(key)) is None:
            location = self._locations[key] = location_of(frame)
            self._codes.append(frame.f_code)
        return location

    def _module_name(self, frame: FrameType) -> str:
        module = frame.f_locals.get("self")
        if (name := self._registered(module)) is None and isinstance(module, torch.nn.Module):
            outer = frame.f_back
            while outer and self._roles.get(id(outer.f_code)) not in (_MODULE, _START):
                outer = outer.f_back
            inside = outer is not None and self._roles[id(outer.f_code)] == _MODULE
            around = self._module_name(outer) if outer and inside else ""
            if (name := self._registered(module)) is None:
                # It is a model, a part that was called by itself, or one that no module owns.
                path = _REGISTERED.findall(self._recorder.instrumenter.older_name(module) or "")
                name = ".".join(path) or (inside and _join(around, type(module).__name__)) or ""
                self._register(module, name)
        return name or ""

    def _register(self, root: Any, prefix: str) -> None:
        for name, module in torch.nn.Module.named_modules(root, prefix=prefix):
            self._names[id(module)] = (ref(module), name)
            for key, tensor in compat.own_tensors(module):
                self._names[id(tensor)] = (ref(tensor), _join(name, key))

    def _registered(self, each: Any) -> str | None:
        known = self._names.get(id(each))
        return known[1] if known and known[0]() is each else None


@functools.lru_cache(maxsize=2**12)
def _as_attributes(path: str) -> str:
    return _REGISTERED.sub(r".\1", path).removeprefix("self.")


def _join(owner: str, name: str) -> str:
    return f"{owner}.{name}" if owner else name
