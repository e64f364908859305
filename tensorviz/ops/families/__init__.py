"""The families of relations that the ops of every framework map onto."""

from tensorviz.ops.families.base import Family, Shape
from tensorviz.ops.families.combining import Composed, Masked, Reversed
from tensorviz.ops.families.contraction import Contraction
from tensorviz.ops.families.elementwise import Elementwise
from tensorviz.ops.families.indexing import Assignment, Indexing
from tensorviz.ops.families.labelled import Everything, Labelled
from tensorviz.ops.families.lanes import Lanes, Reduction, Scan, Spans
from tensorviz.ops.families.movement import Movement, Reshape, Transpose
from tensorviz.ops.families.scatter import Scatter
from tensorviz.ops.families.windows import Windows

__all__ = [
    "Assignment",
    "Composed",
    "Contraction",
    "Elementwise",
    "Everything",
    "Family",
    "Indexing",
    "Labelled",
    "Lanes",
    "Masked",
    "Movement",
    "Reduction",
    "Reshape",
    "Reversed",
    "Scan",
    "Scatter",
    "Shape",
    "Spans",
    "Transpose",
    "Windows",
]
