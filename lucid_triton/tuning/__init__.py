"""Choosing among kernel configs: the search space, timing, the search and the store."""
