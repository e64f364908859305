"""Where in the user's code something happened, and which code counts as the user's."""

import functools
import importlib.util
import itertools
import linecache
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from tensorviz.core.errors import BadTypeError, BadValueError

__all__ = ["Location", "UserCode", "location_at", "location_of"]


@dataclass(frozen=True, eq=False)
class Location:
    """An expression in a file or a cell.

    `span` is (first line, column, last line, column), with columns in UTF-8 bytes as Python
    counts them. `lines` is the whole file as it was when the code ran. A `text` and a `heading`
    take the place of the expression and of its title, as for a node of a graph model.
    """

    file: str
    line: int
    span: tuple[int, int, int, int]
    function: str
    lines: Sequence[str] = field(repr=False)
    text: str = ""
    heading: str = ""

    @classmethod
    def of(
        cls, file: str, node: Any, function: str = "<module>", line: int | None = None
    ) -> "Location":
        """Give the location of a syntax tree's node."""
        span = (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
        return cls(file, line or node.lineno, span, function, linecache.getlines(file))

    @functools.cached_property
    def source(self) -> str:
        """The expression's text, or nothing if the file could not be read."""
        first, start, last, stop = self.span
        lines = [line.encode() for line in self.lines[first - 1 : last]]
        if lines:
            lines[-1] = lines[-1][:stop]
            lines[0] = lines[0][start:]
        return self.text or " ".join(line.decode(errors="replace").strip() for line in lines)

    @functools.cached_property
    def title(self) -> str:
        """The location as users know it: `Cell [3], line 12` or `model.py, line 12`."""
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        cell = shell and shell.compile.format_code_name(self.file)
        name = f"Cell {cell[1].removeprefix('In')}" if cell else os.path.basename(self.file)
        return self.heading or f"{name}, line {self.line}"


def location_of(frame: FrameType) -> Location:
    """Give the location of the expression that a frame is running."""
    return location_at(frame.f_code, frame.f_lasti)


def location_at(code: CodeType, offset: int) -> Location:
    """Give the location of the expression that an instruction belongs to."""
    return _location_at(code.co_filename, code, offset)


@functools.lru_cache(maxsize=2**14)
def _location_at(file: str, code: CodeType, offset: int) -> Location:
    first, last, start, stop = next(itertools.islice(code.co_positions(), offset // 2, None))
    first = first or code.co_firstlineno
    span = (first, start or 0, last or first, stop or sys.maxsize)
    return Location(file, first, span, code.co_qualname, linecache.getlines(file))


class UserCode(dict[str, bool]):
    """Tells, by file name, whether code is the user's: `user_code[code.co_filename]`."""

    def __init__(self, include: Iterable[str] = ()) -> None:
        names = [include] if isinstance(include, str) else include
        self._included = tuple(folder for name in names for folder in _locations(name))

    def __missing__(self, file: str) -> bool:
        path = _remembered(file) if os.path.isabs(file) else _normal(file)
        if file.startswith(("<frozen", "<__array_function__")) or path.startswith(_OURS):
            self[file] = False
        else:
            folders = (*_installed_folders(), *_framework_folders())
            installed = path.startswith(folders) or _PACKAGE_FOLDERS & set(path.split(os.sep))
            self[file] = not installed or path.startswith(self._included)
        return self[file]

    def innermost(self, frame: FrameType | None) -> FrameType | None:
        """Give the first frame of the user's code, from `frame` outward."""
        while frame is not None and not self[frame.f_code.co_filename]:
            frame = frame.f_back
        return frame


def _normal(path: str) -> str:
    """Spell a path so that `startswith` means "is, or is inside"."""
    return os.path.join(os.path.normcase(os.path.realpath(path)), "")


_remembered = functools.lru_cache(maxsize=2**12)(_normal)
_OURS = _normal(sys.modules[__name__.partition(".")[0]].__path__[0])
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return tuple(_normal(folder) for folder in [*folders, site.getusersitepackages()])


def _framework_folders() -> list[str]:
    """A framework is never the user's code, even in a checkout or under `pip install --target`."""
    packages = map(sys.modules.get, ("numpy", "jax", "jaxlib", "torch"))
    return [_remembered(folder) for each in packages for folder in getattr(each, "__path__", ())]


def _locations(package: object) -> list[str]:
    name = getattr(package, "__name__", package)
    if not isinstance(name, str):
        raise BadTypeError(f"include= takes packages or their names, not {package!r}.")
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        raise BadValueError(f"Cannot include {name!r} in the trace: no such package is installed.")
    return [_normal(path) for path in spec.submodule_search_locations or [str(spec.origin)]]
