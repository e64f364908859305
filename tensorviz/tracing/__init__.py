"""Recorders that turn running code into a `Trace`, and the walk back to an origin."""
