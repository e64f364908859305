"""PyTorch's back end. It is imported only once the traced program has imported `torch`."""
