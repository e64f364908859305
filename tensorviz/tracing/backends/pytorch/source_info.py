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

from tensorviz.tracing.backends.pytorch.steps import BY_HAND
from tensorviz.tracing.model.location import Location, location_of
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["SourceInfoReader", "Where"]

_LIBRARY, _USER, _MODULE, _ENGINE, _SEED, _RECOMPUTE, _COMPILED, _START = range(1, 9)
# By the name of a function and the end of its file's.
_ROLES = {
    ("_call_impl", "module.py"): _MODULE,
    ("_engine_run_backward", "graph.py"): _ENGINE,
    ("_make_grads", "__init__.py"): _SEED,
    ("recompute_fn", "checkpoint.py"): _RECOMPUTE,
    ("backward", "checkpoint.py"): _RECOMPUTE,
    ("compile_wrapper", "eval_frame.py"): _COMPILED,
    ("call", "run.py"): _START,
    ("execute", "run.py"): _START,
}
_ACCUMULATES = 2**64 - 1  # the sequence number of the node that stores a `.grad`
_REGISTERED = re.compile(r"\._(?:modules|parameters|buffers)\['([^']*)'\]")
_NOWHERE = Location("<unknown>", 1, (1, 0, 1, 0), "<module>", ())

_COMPILED_NOTE = (
    "A function under torch.compile was run eagerly so that it could be traced. "
    "Compiled, its rounding and its random numbers may differ."
)
_BUILT_EARLIER = "its forward op was not traced, so this is the line that asked for the gradient"
_BUILT_ELSEWHERE = "parts of the graph were built on several threads, so the line may be another"

_current_node = torch._C._current_autograd_node
_next_sequence = torch.autograd._get_sequence_nr


class Where(NamedTuple):
    location: Location
    module: str = ""
    phase: str = "forward"
    node: str = ""
    doubt: str | None = None
    inner: bool = False  # it is inside a module that a library defines


class SourceInfoReader:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.last = Where(_NOWHERE)
        self._roles: dict[int, int] = {}
        self._codes: list[CodeType] = []  # held so that their ids stay theirs
        self._locations: dict[tuple[int, int], Location] = {}
        self._names: dict[int, tuple[ref[Any], str]] = {}  # of modules and their tensors
        # Autograd numbers its nodes as forward ops make them. These say which op made which.
        self._thread = threading.get_ident()
        self._first = self._next = _next_sequence()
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
        node = _current_node()
        if node is None or not self.is_engine(caller):
            where = self._on_stack(caller, node)
        elif (sequence := node._sequence_nr()) == self._sequence != _ACCUMULATES:
            where = self._derivative
        else:
            location, module, _, _, doubt, _ = self._maker_of(node, caller)
            where = self._derivative = Where(location, module, "backward", node.name(), doubt, True)
            self._sequence = sequence
        if _next_sequence() != self._next:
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
            return Where(
                self._location(user) if user else self.last.location, name, phase, "", None, inner
            )
        made = self._maker_of(node, frame)
        location, doubt = (self._location(user), None) if user else (made.location, made.doubt)
        if special == _RECOMPUTE:
            return Where(location, name or made.module, doubt=doubt, inner=inner)
        return Where(
            location, name or made.module, "backward", BY_HAND if user else node.name(), doubt
        )

    def name_of(self, tensor: Any) -> str | None:
        """Give a tensor's name, if it was in reach before the trace or belongs to a module."""
        older, own = self._recorder.instrumenter.older_name(tensor), self._registered(tensor)
        if older is None and own is None:
            held, name = self._older_gradients.get(id(tensor), (None, None))
            return name if held and held() is tensor else None
        if older is None or (own and not _REGISTERED.search(older)):  # as an optimiser has it
            return own
        return _as_attributes(older)

    @functools.cached_property
    def _older_gradients(self) -> dict[int, tuple[ref[Any], str]]:
        return {
            id(x.grad): (ref(x.grad), f"{self.name_of(x)}.grad")
            for x in self._recorder.instrumenter.older()
            if isinstance(x, torch.Tensor) and x.is_leaf and x.grad is not None
        }

    def owner_of(self, tensor: Any) -> str:
        """Give the module that a parameter belongs to, if a forward pass has shown that."""
        return (self._registered(tensor) or "").rpartition(".")[0]

    def _maker_of(self, node: Any, engine: FrameType | None) -> Where:
        sequence = node._sequence_nr()
        position = bisect_right(self._sequences, sequence)
        if position and self._first <= sequence < _ACCUMULATES:
            made = self._makers[position - 1]
            return made._replace(doubt=_BUILT_ELSEWHERE) if self._several_threads else made
        caller = self._recorder.instrumenter.user_code.innermost(engine)
        location = self._location(caller) if caller else self.last.location
        if sequence == _ACCUMULATES:
            return Where(location, self.owner_of(node.variable))
        return Where(location, doubt=_BUILT_EARLIER)

    def _note_maker(self, where: Where) -> None:
        """Autograd makes an op's node just before the op is dispatched."""
        if threading.get_ident() != self._thread:  # Each thread counts for itself.
            self._several_threads |= torch.is_grad_enabled()
        else:
            self._next = sequence = _next_sequence()
            if not self._makers or where != self._makers[-1]:
                self._sequences.append(sequence - 1)
                self._makers.append(self._interned.setdefault(where, where))

    def _classify(self, code: CodeType) -> int:
        file = code.co_filename
        known = (
            r for (name, end), r in _ROLES.items() if name == code.co_name and file.endswith(end)
        )
        is_users = self._recorder.instrumenter.user_code[file]
        role = self._roles[id(code)] = _USER if is_users else next(known, _LIBRARY)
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
            for key, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None:
                    self._names[id(tensor)] = (ref(tensor), _join(name, key))

    def _registered(self, each: Any) -> str | None:
        known = self._names.get(id(each))
        return known[1] if known and known[0]() is each else None


@functools.lru_cache(maxsize=2**12)
def _as_attributes(path: str) -> str:
    return _REGISTERED.sub(r".\1", path).removeprefix("self.")


def _join(owner: str, name: str) -> str:
    return f"{owner}.{name}" if owner else name
