"""Any tensor as blocks: adapters, sparse and device tensors, and nests of tensors."""
