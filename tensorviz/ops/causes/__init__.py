"""Why an op gave NaN or Inf, in words and numbers. Importing registers the built-in causes."""

from tensorviz.ops.causes import accumulations, arithmetic, data, domains, remarks, underflows
from tensorviz.ops.causes.diagnose import diagnose, remark
from tensorviz.ops.causes.evidence import Evidence, Scalar, explains, notices
from tensorviz.ops.causes.wording import number

__all__ = [
    "Evidence",
    "Scalar",
    "accumulations",
    "arithmetic",
    "data",
    "diagnose",
    "domains",
    "explains",
    "notices",
    "number",
    "remark",
    "remarks",
    "underflows",
]
