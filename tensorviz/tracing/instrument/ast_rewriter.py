"""Rewrite a body of code so that it reports its operands and results to the hooks.

`a + b` becomes `H.done(H.binary(info, a, b), H.pop() + H.pop())`. The operands are evaluated once
and in order, the op still runs in the user's own frame, so warnings and tracebacks name the same
line, and no name is added to any scope. `H` and each `OpInfo` are constants of the code object.
"""

import ast
import math
from types import CodeType
from typing import Any

from tensorviz.tracing.instrument.hooks import HOOKS, Pattern
from tensorviz.tracing.model import Location
from tensorviz.tracing.model.lazy_steps import OpInfo

__all__ = ["OPERATORS", "Rewriter"]

# Each operator's ufunc, its symbol, and the function of `operator` that applies it in place.
OPERATORS: dict[type, tuple[str, str, str]] = {
    ast.Add: ("add", "+", "iadd"),
    ast.Sub: ("subtract", "-", "isub"),
    ast.Mult: ("multiply", "*", "imul"),
    ast.Div: ("divide", "/", "itruediv"),
    ast.FloorDiv: ("floor_divide", "//", "ifloordiv"),
    ast.Mod: ("remainder", "%", "imod"),
    ast.Pow: ("power", "**", "ipow"),
    ast.MatMult: ("matmul", "@", "imatmul"),
    ast.BitAnd: ("bitwise_and", "&", "iand"),
    ast.BitOr: ("bitwise_or", "|", "ior"),
    ast.BitXor: ("bitwise_xor", "^", "ixor"),
    ast.LShift: ("left_shift", "<<", "ilshift"),
    ast.RShift: ("right_shift", ">>", "irshift"),
    ast.Lt: ("less", "<", ""),
    ast.LtE: ("less_equal", "<=", ""),
    ast.Gt: ("greater", ">", ""),
    ast.GtE: ("greater_equal", ">=", ""),
    ast.Eq: ("equal", "==", ""),
    ast.NotEq: ("not_equal", "!=", ""),
}
_UNARY: dict[type, str] = {ast.USub: "negative", ast.UAdd: "positive", ast.Invert: "invert"}
_ATTRIBUTES = ("T", "mT", "real", "imag", "values")
_WRITABLE = ("real", "imag", "flat")
_PLACEHOLDER = "\0tensorviz "


class Rewriter(ast.NodeTransformer):
    """Rewrites one function's or one cell's own statements, and not nested functions' bodies."""

    def __init__(self, file: str, function: str, owner: str = "") -> None:
        self._file, self._function = file, function
        self._owner = owner.lstrip("_")  # the class by whose name private attributes are mangled
        self._constants: dict[str, object] = {_PLACEHOLDER: HOOKS}

    def link(self, code: CodeType) -> CodeType:
        """Put the hooks and each `OpInfo` into compiled code, in place of their placeholders."""
        constants = [
            self.link(c)
            if type(c) is CodeType
            else self._constants.get(c, c)
            if type(c) is str
            else c
            for c in code.co_consts
        ]
        return code.replace(co_consts=tuple(constants))

    @staticmethod
    def rewrote(code: CodeType) -> bool:
        """Tell whether unlinked code, or a comprehension in it, calls the hooks."""
        return any(
            Rewriter.rewrote(c) if type(c) is CodeType else type(c) is str and c == _PLACEHOLDER
            for c in code.co_consts
        )

    def returned(self, value: ast.expr) -> ast.expr:
        """Rewrite an expression whose value leaves the function."""
        return self._hook("leave", value, self._info(value), self.visit(value))

    def _skip(self, node: ast.AST) -> ast.AST:
        return node

    visit_MatchValue = visit_MatchMapping = visit_MatchClass = visit_TypeAlias = _skip

    def _visit_defaults(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> ast.AST:
        arguments = node.args
        arguments.defaults = [self.visit(default) for default in arguments.defaults]
        arguments.kw_defaults = [each and self.visit(each) for each in arguments.kw_defaults]
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = _visit_defaults

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        outer, self._owner = self._owner, node.name.lstrip("_")
        node.body = [self.visit(statement) for statement in node.body]
        self._owner = outer
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        node.value = node.value and self.returned(node.value)
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        node.value = self._hook("show", node.value, node.value)
        return node

    def visit_Constant(self, node: ast.expr) -> ast.AST:
        """Report a literal that may be a NaN or Inf, such as `1e999` or `-float("inf")`."""
        for part in ast.walk(node):
            if isinstance(part, ast.Call) or getattr(part, "value", 0) == math.inf:
                return self._hook("written", node, node)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if _is_constant(node):
            return self.visit_Constant(node)
        info = self._info(node, OPERATORS[type(node.op)][0])
        begin = self._hook("binary", node, info, self.visit(node.left), self.visit(node.right))
        node.left, node.right = self._pop(node), self._pop(node)
        return self._hook("done", node, begin, node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1 or type(node.ops[0]) not in OPERATORS:
            return node
        info = self._info(node, OPERATORS[type(node.ops[0])][0])
        begin = self._hook("binary", node, info, node.left, *node.comparators)
        node.left, node.comparators = self._pop(node), [self._pop(node)]
        return self._hook("done", node, begin, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if _is_constant(node):
            return self.visit_Constant(node)
        if type(node.op) not in _UNARY:
            return self.generic_visit(node)
        info = self._info(node, _UNARY[type(node.op)])
        begin = self._hook("unary", node, info, self.visit(node.operand))
        node.operand = self._pop(node)
        return self._hook("done", node, begin, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in _WRITABLE and isinstance(node.ctx, ast.Store):
            node.value = self._hook("target", node, self._info(node, "setitem"), node.value)
        if node.attr not in _ATTRIBUTES or not isinstance(node.ctx, ast.Load):
            return node
        begin = self._hook("unary", node, self._info(node, f"ndarray.{node.attr}"), node.value)
        node.value = self._pop(node)
        return self._hook("done", node, begin, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            node.value = self._hook("target", node, self._info(node, "setitem"), node.value)
        return self._read(node, node.value, node.slice) if isinstance(node.ctx, ast.Load) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _is_constant(node):
            return self.visit_Constant(node)
        starred = [isinstance(argument, ast.Starred) for argument in node.args]
        names = [keyword.arg for keyword in node.keywords]
        is_method = isinstance(node.func, ast.Attribute)
        # Python reports a method call that spans lines at the line of the method's name.
        line = node.func.end_lineno if is_method and not any(starred) and all(names) else None
        info = self._info(node, line=line, starred=starred if any(starred) else (), keywords=names)
        operands = [self.generic_visit(node.func) if is_method else self.visit(node.func)]
        for argument in map(self.visit, node.args):
            spread = isinstance(argument, ast.Starred)
            operands.append(_at(ast.Tuple([argument], ast.Load()), node) if spread else argument)
        operands += [self.visit(keyword.value) for keyword in node.keywords]
        begin = self._hook("call", node, info, *operands)
        written, node.func = node.func, self._pop(node)
        node.args = [
            _at(ast.Starred(self._pop(node), ast.Load()), node) if spread else self._pop(node)
            for spread in starred
        ]
        for keyword in node.keywords:
            keyword.value = self._pop(node)
        if line and line != node.lineno:
            node.lineno, node.col_offset = line, 0
        if isinstance(written, ast.Attribute) and _counts_references(written):
            node.func, dropped = written, self._hook("drop", node)
            return self._hook("done", node, begin, _at(ast.BoolOp(ast.Or(), [dropped, node]), node))
        return self._hook("done", node, begin, node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        target = node.targets[0]
        if len(node.targets) == 1 and isinstance(target, ast.Subscript):
            operands = map(self.visit, (node.value, target.value, target.slice))
            return self._write(node, "put", *operands)
        self.generic_visit(node)
        spelt_out = isinstance(node.value, ast.Tuple) and not any(_pattern(target) or ())
        if len(node.targets) == 1 and _pattern(target) and not spelt_out:
            node.value = self._unpacked("unpack", target, node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value:
            node.target, node.value = self.visit(node.target), self.visit(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target = node.target
        name, _, function = OPERATORS[type(node.op)]

        def updated(current: Any) -> ast.expr:
            begin = self._hook(
                "binary", node, self._info(node, name), current, self.visit(node.value)
            )
            result = self._hook(function, node, self._pop(node), self._pop(node))
            return self._hook("done", node, begin, result)

        current: Any
        if isinstance(target, ast.Name):
            current = ast.copy_location(ast.Name(target.id, ast.Load()), target)
            return ast.copy_location(ast.Assign([target], updated(current)), node)
        if isinstance(target, ast.Subscript):
            kept = self._hook("keep", node, self.visit(target.value), self.visit(target.slice))
            current = self._read(target, self._pop(node), self._pop(node))
            return self._write(node, "put_back", kept, updated(current))
        owner = self._hook("keep_owner", node, self.visit(target.value))
        current = ast.copy_location(ast.Attribute(self._pop(node), target.attr, ast.Load()), target)
        private = self._owner and target.attr.startswith("__") and not target.attr.endswith("__")
        attribute = _at(ast.Constant(f"_{self._owner}" * bool(private) + target.attr), node)
        store = self._hook(
            "setattr", node, owner, attribute, updated(self.visit_Attribute(current))
        )
        return ast.copy_location(ast.Expr(store), node)

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        if _pattern(node.target):
            node.iter = self._unpacked("unpack_each", node.target, node.iter)
        else:
            node.iter = self._iterated(node.iter)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        return self.generic_visit(node) if node.is_async else self.visit_For(node)

    def visit_Starred(self, node: ast.Starred | ast.YieldFrom) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(getattr(node, "ctx", None), ast.Store):
            node.value = self._iterated(node.value)
        return node

    visit_YieldFrom = visit_Starred

    def _iterated(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Tuple | ast.List | ast.Set):
            return node
        return self._hook("iterate", node, self._info(node), node)

    def _unpacked(self, hook: str, target: ast.expr, node: ast.expr) -> ast.expr:
        pattern: Any = _pattern(target)
        return self._hook(hook, node, self._info(node), _at(ast.Constant(pattern), node), node)

    def _read(self, node: ast.expr, owner: ast.expr, key: ast.expr) -> ast.expr:
        begin = self._hook("get", node, self._info(node, "getitem"), owner, key)
        read = ast.copy_location(ast.Subscript(self._pop(node), self._pop(node), ast.Load()), node)
        return self._hook("done", node, begin, read)

    def _write(self, node: ast.stmt, hook: str, *operands: ast.expr) -> ast.stmt:
        begin = self._hook(hook, node, self._info(node, "setitem"), *operands)
        store = self._hook("setitem", node, *(self._pop(node) for _ in range(3)))
        return ast.copy_location(ast.Expr(self._hook("done", node, begin, store)), node)

    def _info(self, node: Any, op: str = "", line: int | None = None, **call: Any) -> ast.expr:
        location = Location.of(self._file, node, self._function, line)
        placeholder = f"{_PLACEHOLDER}{len(self._constants)}"
        self._constants[placeholder] = OpInfo(location, f"numpy.{op}", **call)
        return _at(ast.Constant(placeholder), node)

    def _pop(self, node: ast.AST) -> ast.expr:
        return self._hook("pop", node)

    def _hook(self, name: str, node: ast.AST, *args: Any) -> ast.expr:
        method = _at(ast.Attribute(_at(ast.Constant(_PLACEHOLDER), node), name, ast.Load()), node)
        return ast.copy_location(ast.Call(method, list(args), []), node)


def _at[Node: ast.expr](new: Node, node: Any) -> Node:
    """Give a helper node the position at which its parent starts."""
    new.lineno = new.end_lineno = node.lineno
    new.col_offset = new.end_col_offset = node.col_offset
    return new


def _counts_references(method: ast.Attribute) -> bool:
    """`array.resize` refuses an array that a bound method holds, so it is called as written."""
    return method.attr == "resize" and isinstance(method.value, ast.Name)


def _pattern(target: ast.expr) -> Pattern | None:
    if not isinstance(target, ast.Tuple | ast.List):
        return None
    starred = any(isinstance(part, ast.Starred) for part in target.elts)
    return (None,) if starred else tuple(map(_pattern, target.elts))


def _is_constant(node: ast.expr) -> bool:
    """Tell whether an expression is a literal, such as `2 ** -3` or `float("nan")`."""
    match node:
        case ast.BinOp(left, _, right):
            return _is_constant(right) and _is_constant(left)
        case ast.UnaryOp(_, operand) | ast.Call(ast.Name("float"), [ast.Constant() as operand], []):
            return _is_constant(operand)
    return isinstance(node, ast.Constant)
