"""The trace file, `.tvtrace`. docs/trace-files.md describes the format."""
