"""Runs the PTX that Triton compiles for an NVIDIA GPU on the CPU, and counts what it does."""

from . import latency
from .device import Device, install, installed
from .launch import Launch
from .memory import KernelFault

__all__ = ["Device", "KernelFault", "Launch", "install", "installed", "latency"]
