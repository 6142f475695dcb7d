"""Index maps: what an op means (`IndexMap`), and what a kernel must do for it in memory (`Transfer`)."""

from .index_map import IndexMap, channels_last_order
from .join_map import Join, JoinMap, Read
from .lowering import Layout, as_view, lower
from .runs import Run, runs
from .stages import Band, Cast, Lift, Number, Permute, Repeat, Resample, Reshape, Shape, Stage
from .steps import Step
from .transfer import Axis, Junction, Transfer

__all__ = [
    "Axis",
    "Band",
    "Cast",
    "IndexMap",
    "Join",
    "JoinMap",
    "Junction",
    "Layout",
    "Lift",
    "Number",
    "Permute",
    "Read",
    "Repeat",
    "Resample",
    "Reshape",
    "Run",
    "Shape",
    "Stage",
    "Step",
    "Transfer",
    "as_view",
    "channels_last_order",
    "lower",
    "runs",
]
