"""Tensors in files: one reader for each format, and `load`, which chooses among them."""
