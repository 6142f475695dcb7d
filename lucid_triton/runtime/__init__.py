"""Compiles, caches and launches generated kernels, and runs the same transfers on the CPU."""
