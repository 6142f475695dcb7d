"""Index maps: what an op means (`IndexMap`), and what a kernel must do for it in memory (`Transfer`)."""

from .index_map import Band, Cast, IndexMap, Lift, Number, Permute, Repeat, Resample, Reshape, Shape, Stage
from .lowering import Layout, lower
from .runs import Run, runs
from .steps import Step
from .transfer import Axis, Transfer

__all__ = [
    "Axis",
    "Band",
    "Cast",
    "IndexMap",
    "Layout",
    "Lift",
    "Number",
    "Permute",
    "Repeat",
    "Resample",
    "Reshape",
    "Run",
    "Shape",
    "Stage",
    "Step",
    "Transfer",
    "lower",
    "runs",
]
