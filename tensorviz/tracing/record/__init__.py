"""The live recorder, and the NumPy and Python values that every back end meets."""
