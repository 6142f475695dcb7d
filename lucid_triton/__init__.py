"""Generated, autotuned Triton kernels for the ops that only move data."""
