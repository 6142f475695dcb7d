"""Finding the best config: searches, sweeps over workloads, `record` and `autotune`."""
