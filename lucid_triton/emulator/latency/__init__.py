"""Models a launch's share of copy speed on a GPU, from how its SASS waits for memory. Nothing is timed."""

from .share import Modelled, model
from .waits import BlockProfile, profile

__all__ = ["BlockProfile", "Modelled", "model", "profile"]
