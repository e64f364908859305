"""Numbers: adapters, kernels and the results built on them. Nothing here draws."""
