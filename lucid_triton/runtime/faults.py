"""What a faulting kernel leaves behind."""

import torch


class DeviceLost(Exception):
    """A kernel has faulted, after which CUDA runs nothing more in this process."""

    def __init__(self, culprit: str, error: str) -> None:
        super().__init__(culprit, error)
        self.culprit, self.error = culprit, error

    def __str__(self) -> str:
        return f"{self.culprit} brought down the CUDA context: {self.error}"


def context_error(device: torch.device) -> str:
    """The error that has left the CUDA context unusable, if one has."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError as error:
        return one_line(error)
    return ""


def one_line(error: BaseException) -> str:
    """An error's type and the start of its message."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:2])}"[:300]
