"""`lucid-triton profile`: a script's moves by source line, and what `accelerate` and `fuse` would save."""
