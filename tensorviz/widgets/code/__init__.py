"""The user's source code as widgets show it."""
