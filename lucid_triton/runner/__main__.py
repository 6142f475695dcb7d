"""A worker process. Its standard input is the connection to the runner."""

import os
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

from ..bench import sharing
from .jobs import attempt, progressed
from .workers import Message

_BEAT_SECONDS = 2.0


def main() -> None:
    connection, sending = Connection(os.dup(0)), threading.Lock()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def send(message: Message) -> None:
        with sending:
            connection.send(message)

    device, setup = connection.recv()
    with setup():
        threading.Thread(target=_pass_on_progress, args=(send,), daemon=True).start()
        sharing.join()
        device.activate()
        send(Message("ready"))
        while (job := connection.recv()) is not None:
            send(Message("result", attempt(job, device)))


def _pass_on_progress(send: Callable[[Message], None]) -> None:
    """Waiting for a turn on the card counts too, so that only the process which holds it up is blamed."""
    while True:
        time.sleep(_BEAT_SECONDS)
        if progressed.is_set() or sharing.is_waiting():
            progressed.clear()
            send(Message("progress"))


if __name__ == "__main__":
    main()
