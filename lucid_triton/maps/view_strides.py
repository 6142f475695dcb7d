"""The strides that torch gives a view, even on axes of length 1, by which it judges a memory format.

torch's compiler can trace all of this.
"""

from .index_map import IndexMap
from .layouts import dense_strides
from .stages import Permute, Repeat, Resample, Shape, Stage, Unfold, shape_after


def view_strides(index_map: IndexMap, strides: Shape, reshapes: bool) -> Shape | None:
    """For the map of an op that makes views, on a tensor with these strides. None where it has to copy.

    Unless the op `reshapes`, it only adds and drops axes of length 1.
    """
    shape = index_map.input_shape
    for stage in index_map.stages:
        following = _after(stage, shape, strides, reshapes)
        if following is None:
            return None
        shape, strides = shape_after(stage, shape), following
    return strides


def _after(stage: Stage, shape: Shape, strides: Shape, reshapes: bool) -> Shape | None:
    if isinstance(stage, Permute):
        return tuple([strides[axis] for axis in stage.order])
    if not isinstance(stage, (Resample, Repeat, Unfold)):
        return (_reshaped if reshapes else _squeezed)(shape, strides, shape_after(stage, shape))
    axis, stride = stage.axis, strides[stage.axis]
    if isinstance(stage, Unfold):
        return *strides[:axis], stride * stage.step, *strides[axis + 1 :], stride
    if shape[axis] == 1 and shape_after(stage, shape)[axis] > 1:
        stride = 0
    elif isinstance(stage, Resample):
        stride = stride * stage.stride
    return *strides[:axis], stride, *strides[axis + 1 :]


def _squeezed(shape: Shape, strides: Shape, wanted: Shape) -> Shape:
    """Each axis that stays keeps its stride, and a new one steps over the axis after it."""
    found, axis, rank = [], 0, len(shape)
    for size in wanted:
        while size != 1 and shape[axis] == 1:
            axis += 1
        if axis < rank and shape[axis] == size:
            found.append(strides[axis])
            axis += 1
        else:
            found.append(shape[axis] * strides[axis] if axis < rank else 1)
    return tuple(found)


def _reshaped(shape: Shape, strides: Shape, wanted: Shape) -> Shape | None:
    """From the innermost axis out, each run of axes that lie evenly in memory must be cut into whole new axes."""
    if len(shape) == 0 or 0 in shape:
        return dense_strides(wanted)
    found: list[int] = []
    step, length, covered = strides[-1], 1, 1
    for axis in reversed(range(len(shape))):
        length = length * shape[axis]
        if axis > 0 and (shape[axis - 1] == 1 or strides[axis - 1] == length * step):
            continue
        while len(found) < len(wanted) and (covered < length or wanted[-1 - len(found)] == 1):
            found.append(covered * step)
            covered = covered * wanted[-len(found)]
        if covered != length:
            return None
        step, length, covered = strides[axis - 1], 1, 1
    return tuple(reversed(found))
