"""A trace as a lesson: one scene for each step, drawn from the family of its rule."""
