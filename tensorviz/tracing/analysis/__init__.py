"""What is worked out from a trace: the walk, origins, the verdict and eviction."""
