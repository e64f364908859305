"""The JAX recorder. It is imported only once the traced code has imported JAX."""
