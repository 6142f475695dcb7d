"""What tuning has found: stored entries, their store, and the lookup that picks a config for a call."""
