"""Runs the jobs of `check`, `tune`, `report` and `qualify`: within a budget, and past faults, crashes and hangs."""

from .devices import Device, DeviceName, changed_environment
from .jobs import Incident, Job, one_by_one, report_progress
from .running import Runner
from .workers import WorkerError, Workers

__all__ = [
    "Device",
    "DeviceName",
    "Incident",
    "Job",
    "Runner",
    "WorkerError",
    "Workers",
    "changed_environment",
    "one_by_one",
    "report_progress",
]
