"""Widgets and stills. They present results and compute none."""
