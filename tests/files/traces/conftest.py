from tests.tracing.conftest import quiet_arithmetic

__all__ = ["quiet_arithmetic"]
