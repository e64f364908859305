"""How the user's code spells a step: the labels of its tensors, and its operator."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorviz.ops import Operand, meaning
from tensorviz.tracing.instrument.ast_rewriter import OPERATORS
from tensorviz.tracing.model import History, Location, Step, Value
from tensorviz.widgets.code.excerpt import split_line

__all__ = ["Notation", "Term", "abridge", "assigned_name", "notation_of"]

_LONGEST_LABEL = 28
_LONGEST_PARSED = 2000
_MOST_VIEWS = 4
_SYMBOLS = {name: symbol for name, symbol, _ in OPERATORS.values()}
_NAMESPACES = {"np", "numpy", "xp", "torch", "th", "F", "nn", "jax", "jnp", "lax", "math", "scipy"}
_DOTTED = re.compile(r"[\w.]+")
_ASSIGNMENT = re.compile(r"(?:^|[;:])\s*([\w.]+)\s*=\s*$")
_END_OF_STATEMENT = re.compile(r"\s*(?:[#;].*)?")


class Term(NamedTuple):
    """One side of an operator: the input at `position`, or a constant if that is None."""

    label: str
    position: int | None


@dataclass(frozen=True)
class Notation:
    """A step as a reader would write it down.

    Attributes
    ----------
    inputs, outputs
        A short label for each tensor.
    symbol, terms
        For an operator, its sign and its two sides. Any other op has no sign, and its inputs.
    """

    inputs: list[str]
    outputs: list[str]
    symbol: str
    terms: list[Term]


def notation_of(step: Step, history: History | None = None) -> Notation:
    """Label a step's tensors. One that the source does not name is labelled by its op."""
    tree = _parse(step.location) if step.phase == "forward" else None
    spelt = dict(_spellings(step, tree)) if tree else {}
    inputs = [
        abridge(spelt.get(position) or _name(value, step, history) or f"input {position + 1}")
        for position, value in enumerate(step.inputs)
    ]
    name = "grad" if step.phase == "backward" else "out"
    if tree and len(step.outputs) == 1 and any(_arguments(step, tree)):
        name = _target(step, tree) or name
    count = len(step.outputs)
    outputs = [abridge(name)] if count == 1 else [f"{name}[{i}]" for i in range(count)]

    sides = [_term(argument, inputs) for argument in step.args]
    terms = [side for side in sides if side]
    plain = len(sides) == len(terms) == 2 and not step.kwargs and len(inputs) <= 2
    if plain and (symbol := _SYMBOLS.get(_operator(step))):
        return Notation(inputs, outputs, symbol, terms)
    return Notation(inputs, outputs, "", [Term(label, i) for i, label in enumerate(inputs)])


def assigned_name(location: Location) -> str:
    """Give the variable that an expression is at once assigned to, or nothing."""
    first, _, last, _ = location.span
    if last > len(location.lines):
        return ""
    found = _ASSIGNMENT.search(split_line(location, first).before[-_LONGEST_PARSED:])
    return (
        found[1] if found and _END_OF_STATEMENT.fullmatch(split_line(location, last).after) else ""
    )


def abridge(text: str, length: int = _LONGEST_LABEL) -> str:
    """Cut the end off a text that is too long."""
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _parse(location: Location) -> ast.AST | None:
    first, _, last, _ = location.span
    if last > len(location.lines) or len(location.source) > _LONGEST_PARSED:
        return None
    text = "\n".join(split_line(location, number).marked for number in range(first, last + 1))
    for attempt in (text, f"({text}\n)"):
        try:
            (statement,) = ast.parse(attempt).body
        except (SyntaxError, ValueError, RecursionError):
            continue
        return statement.value if isinstance(statement, ast.Expr) else statement
    return None


def _operator(step: Step) -> str:
    """Give an op's meaning, except for `np.dot` and convolutions, which have no operator."""
    means = meaning(step.name)
    return "" if means == "matmul" and step.op not in ("matmul", "mm", "bmm", "mv") else means


def _arguments(step: Step, tree: ast.AST) -> list[ast.expr]:
    """Give the expression of each of the step's arguments, if the source spells this very op.

    A framework turns one expression into several ops, and may swap an operator's sides.
    """
    verbatim = step.name.startswith("numpy.")
    match tree:
        case ast.Assign([ast.Subscript(owner, key)], value) if step.op == "setitem":
            return [owner, key, value]
        case ast.AugAssign(ast.Subscript(owner, key)) if step.op == "setitem":
            return [owner, key]
        case ast.BinOp(a, op, b) | ast.AugAssign(a, op, b) | ast.Compare(a, [op], [b]):
            same = OPERATORS.get(type(op), "?")[0] == meaning(step.name)
            if not same or step.op.lstrip("_").startswith("rsub"):
                return []
            if verbatim or all(isinstance(argument, Operand) for argument in step.args[:2]):
                return [a, b]
            # Only one side is a tensor, and it may come first or second.
            return [b, b] if _is_number(a) else [a, a] if _is_number(b) else []
        case ast.Subscript(owner, key) if verbatim:
            return [owner, key]
        case ast.UnaryOp(_, owner) | ast.Attribute(owner):
            return [owner]
        case ast.Call(ast.Attribute(_, name) | ast.Name(name) as function, arguments):
            same = name.strip("_") in (step.op.strip("_"), meaning(step.name))
            if not (same or verbatim) or any(isinstance(each, ast.Starred) for each in arguments):
                return []
            return _call_arguments(step, function, arguments)
    return []


def _call_arguments(step: Step, function: ast.expr, arguments: list[ast.expr]) -> list[ast.expr]:
    """Put a method's receiver first. Give nothing if it is unclear whether there is one."""
    extra = len(step.args) - len(arguments)
    if step.name.startswith("numpy."):
        if isinstance(function, ast.Attribute) and extra == 1:
            return [function.value, *arguments]
        return [] if extra else arguments
    if not isinstance(function, ast.Attribute):
        return arguments
    owner = ast.unparse(function.value)
    if owner == "self" or (_DOTTED.fullmatch(owner) and owner.partition(".")[0] in _NAMESPACES):
        return arguments
    if extra > 0:
        return [function.value, *arguments]
    # A framework may gather the other arguments into a list, or move them into keywords.
    is_method = hasattr(np.ndarray, function.attr) or any(map(_is_number, arguments[:1]))
    return [function.value] if is_method else []


def _is_number(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _spellings(step: Step, tree: ast.AST) -> Iterator[tuple[int, str]]:
    pairs = list(zip(step.args, nodes := _arguments(step, tree), strict=False))
    if nodes and isinstance(tree, ast.Call):
        pairs += [(step.kwargs.get(each.arg or ""), each.value) for each in tree.keywords]
    for argument, node in pairs:
        yield from _match(argument, node)


def _match(argument: Any, node: ast.expr) -> Iterator[tuple[int, str]]:
    if isinstance(argument, Operand):
        yield argument.position, ast.unparse(node)
    elif isinstance(argument, list | tuple):
        listed = isinstance(node, ast.List | ast.Tuple) and len(node.elts) == len(argument)
        for i, item in enumerate(argument):
            if isinstance(node, ast.List | ast.Tuple) and listed:
                yield from _match(item, node.elts[i])
            elif isinstance(item, Operand) and isinstance(node, ast.Name | ast.Attribute):
                yield item.position, f"{ast.unparse(node)}[{i}]"


def _target(step: Step, tree: ast.AST) -> str:
    match tree:
        case ast.Assign([ast.Subscript(owner)]) | ast.AugAssign(ast.Subscript(owner)) if (
            step.op == "setitem"
        ):
            return ast.unparse(owner)
        case ast.AugAssign(target):
            return ast.unparse(target)
    return assigned_name(step.location)


def _name(value: Value, user: Step, history: History | None) -> str:
    """Give a tensor's own name or else its maker's, looking through views of the same shape."""
    for _ in range(_MOST_VIEWS):
        if value.name:
            return value.name.rpartition(f"{user.module}.")[2] if user.module else value.name
        maker = history.maker(value) if history is not None else None
        if maker is None or (maker.hidden and [v.shape for v in maker.inputs] != [value.shape]):
            break
        if not maker.hidden:
            return "grad" if maker.phase == "backward" else f"{maker.op}(…)"
        (value,) = maker.inputs
    return ""


def _term(argument: Any, labels: list[str]) -> Term | None:
    if isinstance(argument, Operand):
        return Term(labels[argument.position], argument.position)
    return (
        Term(abridge(str(argument)), None) if isinstance(argument, int | float | complex) else None
    )
