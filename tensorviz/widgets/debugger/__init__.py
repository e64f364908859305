"""The debugger: the verdict of a trace, its steps, and the path of any element."""
