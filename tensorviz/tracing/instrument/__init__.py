"""Rewrite the user's code so that it reports its ops, and swap it in during a trace."""
