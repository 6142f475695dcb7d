"""What the host offers."""

import math
import os


def memory_bytes() -> float:
    """Infinite where the system does not say."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
