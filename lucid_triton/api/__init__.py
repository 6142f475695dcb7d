"""The public faces: functions, autograd and `Tensor`."""
