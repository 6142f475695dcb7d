"""Runs the PTX that Triton compiles for an NVIDIA GPU on the CPU, and counts what it does."""

from .device import Device, Launch, install, installed
from .memory import KernelFault

__all__ = ["Device", "KernelFault", "Launch", "install", "installed"]
