"""Source for the table-driven kernels. It is plain Python.

Ragged sizes change with every call, so a kernel is written once from its structure alone, and a `Launch` binds the
numbers to its parameters by name.
"""
