"""Measuring a call: timers, and how other libraries spell it."""
