"""Every private name of JAX's that the back end uses. Importing this checks that they exist.

Each link leads to the code in JAX that defines the name.
"""

import jax

from tensorviz.tracing.record.private_names import PrivateNames

_need = PrivateNames("jax", tested="0.10 to 0.12")
if jax.__version_info__ < (0, 10):
    raise _need.refusal("it is too old")

# The back end takes the evaluator's place, below every transformation. Flax reads its `_weakref`.
# https://github.com/jax-ml/jax/blob/jax-v0.12.2/jax/_src/core.py
EvalTrace = _need("jax._src.core:EvalTrace")
eval_trace = _need("jax._src.core:eval_trace")
trace_ctx = _need("jax._src.core:trace_ctx")
TOP_LEVEL = _need("jax._src.core:eval_trace._weakref")
# This is the one effect with which a jaxpr can safely run twice.
NamedAxisEffect = _need("jax._src.core:NamedAxisEffect")
# `jax.Array` also matches tracers, which hold no numbers.
# https://github.com/jax-ml/jax/blob/jax-v0.12.2/jax/_src/array.py
ARRAY = _need("jax._src.array:ArrayImpl")
# Listing the live arrays must not start a backend.
# https://github.com/jax-ml/jax/blob/jax-v0.12.2/jax/_src/xla_bridge.py
backends_are_initialized = _need("jax._src.xla_bridge:backends_are_initialized")
# A call that places its results cannot be replaced by its ops.
# https://github.com/jax-ml/jax/blob/jax-v0.12.2/jax/_src/named_sharding.py
UNSPECIFIED = _need("jax._src.named_sharding:UNSPECIFIED")
# The public `current()` builds a traceback for every primitive, and cannot clear one.
# https://github.com/jax-ml/jax/blob/jax-v0.12.2/jax/_src/source_info_util.py
source_context = _need("jax._src.source_info_util:_source_info_context")

# Only the functions on a primitive's stack tell that it is part of a derivative.
# https://github.com/jax-ml/jax/blob/jax-v0.12.2/jax/_src/interpreters/ad.py
STANDARD_RULES = [_need(f"jax._src.interpreters.ad:standard_jvp{n}").__name__ for n in ("", "2")]
CUSTOM_CALLS = [
    _need(f"jax._src.core:Trace.process_custom_{m}_call").__name__ for m in ("jvp", "vjp")
]
# https://github.com/jax-ml/jax/blob/jax-v0.12.2/jax/_src/custom_derivatives.py
CUSTOM_RULE = "_flatten_jvp"
_need(f"jax._src.custom_derivatives:{CUSTOM_RULE}")
# This wraps each public function, and so hides its name.
# https://github.com/jax-ml/jax/blob/jax-v0.12.2/jax/_src/traceback_util.py
API_WRAPPER = _need("jax._src.traceback_util:api_boundary")(len).__code__.co_name
