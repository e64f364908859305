"""Compile instrumented code for a function, a cell or a script from its source."""

import __future__

import ast
import copy
import dis
import functools
import linecache
import operator
import pickle
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from tensorviz.core.warnings import quietly
from tensorviz.tracing.instrument.ast_rewriter import Rewriter

__all__ = ["compile_module", "instrumented_code", "nested_in"]

_FUTURE_FLAGS = functools.reduce(
    operator.or_,
    (getattr(__future__, name).compiler_flag for name in ("annotations", "barry_as_FLUFL")),
)
# How a method is looked up depends on the imports in the rest of the file.
_CALLING_NOISE = {"PUSH_NULL", "EXTENDED_ARG", "NOP"}
_LONELY_LINE = 2**30
_Path = tuple[Any, ...]


def compile_module(tree: ast.Module | ast.Expression, file: str, flags: int = 0) -> CodeType:
    """Compile a cell or a script, or a cell's last expression, with instrumentation."""
    rewriter = Rewriter(file, "<module>")
    mode = "exec" if isinstance(tree, ast.Module) else "eval"
    return rewriter.link(compile(rewriter.visit(tree), file, mode, flags, dont_inherit=True))


def instrumented_code(function: FunctionType) -> CodeType | None:
    """Give a function's instrumented code, or `None` if its source is missing or has changed."""
    code = function.__code__
    find = functools.partial(_instrumented, code.co_filename, code.co_qualname, code)
    if instrumented := find(_Lines.of(code.co_filename)):
        return instrumented
    linecache.checkcache(code.co_filename)
    with quietly():  # This finds source in a zip, and warns of a module that was made by hand.
        linecache.lazycache(code.co_filename, function.__globals__)
    return find(_Lines.of(code.co_filename))


class _Lines:
    """One reading of a file, as a cache key."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = lines

    @classmethod
    def of(cls, file: str) -> "_Lines":
        return cls(linecache.getlines(file) or ())

    def __hash__(self) -> int:
        return id(self.lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Lines) and other.lines is self.lines


@functools.lru_cache(maxsize=2**13)
def _instrumented(file: str, qualname: str, code: CodeType, source: _Lines) -> CodeType | None:
    """The file and the name are in the cache key, since different functions' code can be equal."""
    try:
        with quietly():  # The user saw any warnings at the first compile.
            for path in _definitions(source).get((code.co_name, code.co_firstlineno), []):
                if _spans(path[-1], code) and _is_source_of(path, code, source):
                    return _rewrite(path, code)
    except (SyntaxError, ValueError, RecursionError):
        pass
    return None


@functools.lru_cache(maxsize=64)
def _definitions(source: _Lines) -> dict[tuple[str, int], list[_Path]]:
    """List each function, with the nodes around it, by name and first line. Inner ones lead."""
    found: dict[tuple[str, int], list[_Path]] = {}
    paths: list[_Path] = [(node,) for node in ast.parse("".join(source.lines)).body]
    while paths:
        path = paths.pop()
        if isinstance(node := path[-1], ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            first = [*getattr(node, "decorator_list", ()), node][0]
            found.setdefault((getattr(node, "name", "<lambda>"), first.lineno), []).insert(0, path)
        if not isinstance(node, ast.expr) or _mentions_lambda(node, source.lines):
            paths += [(*path, child) for child in ast.iter_child_nodes(node)]
    return found


def _mentions_lambda(node: ast.expr, lines: Sequence[str]) -> bool:
    return any("lambda" in line for line in lines[node.lineno - 1 : node.end_lineno])


def _spans(node: Any, code: CodeType) -> bool:
    """Tell lambdas on one line apart."""
    if not isinstance(node, ast.Lambda):
        return True
    body: Any = node.body
    return all(
        (body.lineno, body.col_offset) <= (first, start)
        and (last, stop) <= (body.end_lineno, body.end_col_offset)
        for first, last, start, stop in code.co_positions()
        if stop and (first, start, stop) != (node.lineno, node.col_offset, node.end_col_offset)
    )


def _is_source_of(path: _Path, code: CodeType, source: _Lines) -> bool:
    """Check that the file was not edited since the function was loaded."""
    by_pytest = any(name.startswith("@py") for each in nested_in(code) for name in each.co_names)
    node, like = path[-1], code
    if isinstance(node, ast.Lambda):  # Move it to a line of its own, or a neighbour could match.
        node = copy.copy(node)
        node.lineno = node.end_lineno = _LONELY_LINE
        node.end_col_offset = node.col_offset
        like = code.replace(co_firstlineno=_LONELY_LINE)
    if any(
        by_pytest or plain == code or _instructions(plain) == _instructions(code)
        for plain in _compile(path, node, like)
    ):
        return True
    # The file's imports also decide how a call with many keywords is compiled.
    return like is code and code in nested_in(_whole_file(source))


@functools.lru_cache(maxsize=64)
def _whole_file(source: _Lines) -> CodeType:
    text, flags = "".join(source.lines), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module: CodeType = compile(text, "", "exec", flags, True)
    return module


def _rewrite(path: _Path, code: CodeType) -> CodeType:
    owner = [node.name for node in path if isinstance(node, ast.ClassDef)]
    rewriter = Rewriter(code.co_filename, code.co_qualname, owner[-1] if owner else "")
    node = pickle.loads(pickle.dumps(path[-1]))  # A deep copy, several times faster.
    if isinstance(node, ast.Lambda):
        node.body = rewriter.returned(node.body)
    else:
        node.body = [rewriter.visit(statement) for statement in node.body]
    versions = [
        instrumented
        for instrumented in _compile(path, node, code)
        if rewriter.rewrote(instrumented)
    ]
    return rewriter.link(versions[-1]).replace(co_flags=code.co_flags) if versions else code


def _compile(path: _Path, node: ast.AST, like: CodeType) -> list[CodeType]:
    """Compile `node` in place of the path's end, inside its scopes, and give its code objects."""
    for outer, inner in zip(path[-2::-1], path[:0:-1], strict=True):
        outer = copy.copy(outer)
        for name, value in ast.iter_fields(outer):
            if value is inner:
                setattr(outer, name, node)
            elif isinstance(value, list) and any(item is inner for item in value):
                # A method needs nothing else of its class.
                siblings = [inner] if isinstance(outer, ast.ClassDef) else value
                setattr(outer, name, [node if item is inner else item for item in siblings])
        node = outer
    statement: Any = node
    flags = like.co_flags & _FUTURE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = compile(ast.Module([statement], []), like.co_filename, "exec", flags, True)
    return [code for code in nested_in(module) if _signature(code) == _signature(like)]


def nested_in(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and all that are defined inside it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested_in(constant)


def _signature(code: CodeType) -> tuple[Any, ...]:
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return code.co_name, code.co_firstlineno, code.co_freevars, arguments


def _instructions(code: CodeType) -> list[Any]:
    """Give a function's instructions, without the details that depend on the rest of its file."""
    essence: list[Any] = []
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        if instruction.opcode in dis.hasjrel:
            essence.append(name)
        elif type(argument) is CodeType:
            essence.append(_instructions(argument))
        elif name not in _CALLING_NOISE:
            shown = sorted(map(repr, argument)) if type(argument) is frozenset else repr(argument)
            essence.append((name, shown))
    return essence
