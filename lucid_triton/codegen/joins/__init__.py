"""Kernels that move many pieces in one launch, whichever strategy each piece takes."""

from .jobs import Job, Jobs

__all__ = ["Job", "Jobs"]
