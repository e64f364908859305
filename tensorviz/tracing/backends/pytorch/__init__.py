"""The recorder for PyTorch. It is imported only once the traced program has imported `torch`."""
