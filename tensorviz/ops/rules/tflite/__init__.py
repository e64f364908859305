"""Rules and causes for TFLite's builtin ops, named `tflite.<OP>`. Importing registers them.

A rule gets a node's inputs, with `None` for one that is left out, and its options as keywords.
"""

from tensorviz.ops.rules.tflite import causes, computing, moving
