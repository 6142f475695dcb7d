"""Watches a program's moves: `record` writes them as a sweep file, and `profile` says what the kernels would save."""
