"""Record NumPy and plain Python, from what the instrumented code reports."""
