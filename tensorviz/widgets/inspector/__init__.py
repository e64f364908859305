"""The inspector: one tensor, a comparison, or a table of tensors."""
