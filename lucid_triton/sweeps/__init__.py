"""Tuning as users meet it: sweeps over workloads, `record`, `autotune` and `explain`."""
