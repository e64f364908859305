"""A file as it was when it was opened, and the errors of reading one.

Nothing is memory-mapped and no file stays open. A mapped file that shrinks kills the process with
SIGBUS, and an open one cannot be replaced on Windows or by h5py.
"""

import contextlib
import importlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any, Self

from tensorviz.core.errors import MissingPackageError, TensorvizError

__all__ = ["BadFileError", "File", "MissingFileError", "blaming", "library"]


class BadFileError(TensorvizError, OSError, ValueError):
    """A file is damaged, unsafe, beyond a limit, unreadable, or no longer as it was."""

    def __init__(self, path: object, cause: str = "") -> None:
        super().__init__(f"Cannot read {path}: {cause.rstrip('.')}." if cause else path)


class MissingFileError(BadFileError, FileNotFoundError):
    """A file does not exist."""


@dataclass(frozen=True)
class File:
    """A regular file. Reading it fails once it has been changed or replaced."""

    path: Path
    size: int
    modified: int

    @classmethod
    def at(cls, path: Path) -> Self:
        """Note how a file is now."""
        with blaming(path):
            status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise BadFileError(path, "it is not a regular file")
        return cls(path, status.st_size, status.st_mtime_ns)

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check that the file is unchanged, before and after. That error replaces any other."""
        self._check()
        try:
            with blaming(self.path):
                yield
        finally:
            self._check()

    @contextlib.contextmanager
    def opened(self) -> Iterator[FileIO]:
        """Open it for reading, with no buffer."""
        with self.unchanged(), FileIO(self.path) as stream:
            yield stream

    def read(self, start: int, length: int) -> bytes:
        """Read up to `length` bytes."""
        with self.opened() as stream:
            stream.seek(start)
            return stream.read(length)

    def fill(self, starts: list[int], rows: Any) -> None:
        """Fill each row of a byte matrix from its own place in the file."""
        with self.opened() as stream:
            for start, row in zip(starts, rows, strict=True):
                stream.seek(start)
                while (count := stream.readinto(row)) < len(row):
                    if not count:
                        raise BadFileError(self.path, "it ends too early, so it is truncated")
                    row = row[count:]

    def _check(self) -> None:
        with contextlib.suppress(OSError):
            status = os.stat(self.path)
            if (status.st_size, status.st_mtime_ns) == (self.size, self.modified):
                return
        raise BadFileError(self.path, "it has changed since it was opened. Load it again")


@contextlib.contextmanager
def blaming(path: Path, cause: str = "it is damaged or truncated") -> Iterator[None]:
    """Name the file in any error. Parsers raise many types when bytes are wrong."""
    try:
        yield
    except TensorvizError:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(path, "there is no such file") from error
    except Exception as error:
        refusal = isinstance(error, OSError) and error.errno and error.strerror
        raise BadFileError(
            path, refusal or f"{cause} ({str(error)[:300] or repr(error)})"
        ) from error


def library(name: str, path: Path) -> Any:
    """Import the package that a format needs."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingPackageError(
            f"Cannot read {path}: its format needs {name}. Install it with: pip install {name}"
        ) from error
