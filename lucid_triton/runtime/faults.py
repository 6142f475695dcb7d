"""What a faulting kernel leaves behind."""

import torch


class DeviceLost(Exception):
    """A kernel has faulted, after which CUDA runs nothing more in this process."""

    def __init__(self, culprit: str, error: str) -> None:
        super().__init__(culprit, error)
        self.culprit, self.error = culprit, error

    def __str__(self) -> str:
        return f"{self.culprit} brought down the CUDA context: {self.error}"


def is_lost(device: torch.device) -> bool:
    """Whether an error has left the CUDA context unusable."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
