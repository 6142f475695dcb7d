"""What Triton needs from the machine to build its launcher."""

import os
import shutil
import sysconfig
from pathlib import Path


def c_compiler() -> str:
    """The compiler that Triton will use. Raises `RuntimeError` if it, or Python's headers, are missing."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        raise RuntimeError(
            f"Triton's launcher needs a C compiler, and {' or '.join(names)} was not found: "
            "install gcc or clang, or set CC to one"
        )
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        raise RuntimeError("Triton's launcher needs Python's C headers: install them (on Debian, python3-dev)")
    return found
