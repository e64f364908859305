"""Find what the caller called the object that they passed, to use it as its name."""

import ast
from types import FrameType

import executing

__all__ = ["argument_name"]

_LONGEST = 60
_NEEDS_NO_BRACKETS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List)


def argument_name(caller: FrameType, function: str, obj: object) -> str | None:
    """Give the source of the first argument of `caller`'s call to `function`, if it is known.

    The text can be subscripted, so that an expression which is copied from a widget runs.
    """
    if caller.f_globals.get("__name__", "").startswith("tensorviz."):
        return None
    match executing.Source.executing(caller).node:
        case ast.Call(ast.Name(called) | ast.Attribute(attr=called), [argument, *_]):
            text = ast.unparse(argument)
            if called == function and len(text) <= _LONGEST and not text.startswith("*"):
                return text if isinstance(argument, _NEEDS_NO_BRACKETS) else f"({text})"
    names = (name for name, value in list(caller.f_globals.items()) if value is obj)
    return next((name for name in names if not name.startswith("_")), None)
