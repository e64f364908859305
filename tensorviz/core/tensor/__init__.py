"""`Tensor`, validators and fillers."""
