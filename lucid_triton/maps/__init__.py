"""What a call means (`Map`, made of `IndexMap`s), and what a kernel must do for it in memory (`Transfer`)."""

from .formats import CONTIGUOUS, KEEP_CHANNELS_LAST, KEEP_ORDER, Format, channels_last
from .index_map import IndexMap
from .joins import Join, Read
from .layouts import Layout, channels_last_order
from .linear_map import Map
from .lowering import as_view, lower
from .runs import Run, runs
from .stages import Band, Cast, Lift, Negate, Number, Permute, Repeat, Resample, Reshape, Shape, Stage, Unfold
from .steps import Step
from .transfer import Axis, Junction, Transfer

__all__ = [
    "CONTIGUOUS",
    "KEEP_CHANNELS_LAST",
    "KEEP_ORDER",
    "Axis",
    "Band",
    "Cast",
    "Format",
    "IndexMap",
    "Join",
    "Junction",
    "Layout",
    "Lift",
    "Map",
    "Negate",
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
    "Unfold",
    "as_view",
    "channels_last",
    "channels_last_order",
    "lower",
    "runs",
]
