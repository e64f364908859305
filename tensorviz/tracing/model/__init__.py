"""A trace as plain data: steps, values, source locations and origins."""
