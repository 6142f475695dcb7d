"""Fills the records: by timing on a GPU or the CPU, or by counting on the emulator."""
