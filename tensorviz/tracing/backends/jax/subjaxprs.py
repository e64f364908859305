"""Which primitives hold a jaxpr that can be run op by op in their place."""

from collections.abc import Mapping
from typing import Any

__all__ = ["OPENED", "opens"]

# With every parameter that they have in any supported version of JAX.
_PARAMETERS = {
    "jit": """
        jaxpr name inline donated_invars keep_unused in_shardings out_shardings in_layouts
        out_layouts ctx_mesh compiler_options_kvs
    """,
    "call": "call_jaxpr name",
    "closed_call": "call_jaxpr name",
    "eval_jaxpr": "jaxpr call_jaxpr",
    "composite": "jaxpr call_jaxpr name attributes version",
    "remat2": "jaxpr differentiated policy prevent_cse",
    "custom_jvp_call": "call_jaxpr jvp_jaxpr_fun num_consts symbolic_zeros",
    "custom_vjp_call": "call_jaxpr fwd_jaxpr_thunk bwd num_consts out_trees symbolic_zeros",
    "custom_vmap_call": "call rule in_tree out_tree",
    "custom_linear_solve": "jaxprs const_lengths",
    "scan": "jaxpr length reverse unroll ft_in ft_out num_consts num_carry",
    "while": "cond_jaxpr cond_nconsts body_jaxpr body_nconsts",
    "cond": "branches branches_platforms",
}
OPENED = {name: frozenset(words.split()) for name, words in _PARAMETERS.items()}


def opens(primitive: Any, params: Mapping[str, Any]) -> bool:
    """Tell whether to go inside a primitive. An unknown parameter may change what it does."""
    return primitive.name in OPENED and params.keys() <= OPENED[primitive.name]
