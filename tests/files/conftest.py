from tests.core.conftest import both_paths, small_blocks

__all__ = ["both_paths", "small_blocks"]
