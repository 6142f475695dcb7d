"""Marks a thread while it carries out one of the library's calls, whose own copies `accelerate` must leave alone."""

import threading


class _Thread(threading.local):
    busy = False


thread = _Thread()
