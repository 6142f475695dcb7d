"""The public faces: functions, autograd and `Tensor`."""

from . import tensor as tensor  # first: its methods are the functions, which in turn need the class
