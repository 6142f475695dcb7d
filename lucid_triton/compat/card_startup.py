"""Has torch finish the emulated card's set-up when it starts CUDA. Checked on torch 2.11 and 2.16.

The card runs this text from inside a call to CUDA, where it is not safe to import anything.
"""

import os
import sys
from types import ModuleType

attached: list[ModuleType] = []  # the card keeps these globals, and so the callbacks that it was given


def attach() -> None:
    import importlib.util

    if importlib.util.find_spec("lucid_triton") is None:  # a checkout that is not installed
        sys.path.append(os.path.normpath(os.path.join(os.environ["LUCID_TRITON_CARD_STARTUP"], "../../..")))
    attached.append(importlib.import_module("lucid_triton.emulator.card.attaching"))
    attached[-1].attach()


if __name__ == "builtins":  # run as bare text, and not imported
    sys.modules["torch.cuda"]._queued_calls.insert(0, (attach, []))
