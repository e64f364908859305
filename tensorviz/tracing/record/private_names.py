"""Check, when a back end loads, that its framework has the private names that it needs."""

import pkgutil
import sys
from typing import Any

from tensorviz.tracing.record.backend import UnsupportedVersionError

__all__ = ["PrivateNames"]


class PrivateNames:
    def __init__(self, package: str, tested: str) -> None:
        self._package, self._tested = package, tested

    def __call__(self, name: str) -> Any:
        """Give the object that `module:attribute` names, or refuse the framework."""
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            raise self.refusal(f"it has no {name.replace(':', '.')}") from None

    def refusal(self, why: str) -> UnsupportedVersionError:
        version = getattr(sys.modules[self._package], "__version__", "")
        return UnsupportedVersionError(
            f"Cannot trace {self._package} {version}: {why}. "
            f"Tracing is tested with {self._package} {self._tested}."
        )
