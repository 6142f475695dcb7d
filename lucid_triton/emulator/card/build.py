"""Builds the card's two libraries. Each raises an `OSError` that names what the machine lacks."""

import contextlib
import importlib.metadata
from pathlib import Path

import torch
import triton

from ...base import card
from ...base.libraries import built_library
from ...compat.gate import folder

_NATIVE = Path(__file__).with_name("native")
_RUNTIME = ("devices", "memory", "streams", "graphs", "kernels", "stubs", "python")
_CUDA_MAJOR = "13"


def runtime() -> Path:
    """The stand-in for CUDA. It is alone in its folder, with a link under the driver's name for Triton to build on."""
    sources = [_NATIVE / "card.h", _NATIVE / "streams.h", *(_NATIVE / f"{name}.cpp" for name in _RUNTIME)]
    arguments = ["-O1", *_cuda_headers(), f'-DCARD_NAME="{card.NAME}"', "-Wl,-soname,libcuda.so.1", "-ldl"]
    library = built_library("card", sources, arguments, folder(), torch.version.cuda or "")
    alone = library.with_suffix("")
    alone.mkdir(exist_ok=True)
    for name in (library.name, "libcuda.so.1"):
        with contextlib.suppress(FileExistsError):
            (alone / name).symlink_to(Path("..", library.name))
    return alone / library.name


def operators() -> Path:
    """What gives the installed torch's operators their values."""
    root = Path(torch.__file__).parent
    arguments = [*_cuda_headers(), f"-I{root / 'include'}", f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10", "-lc10_cuda"]
    sources = [_NATIVE / name for name in ("card.h", "kept.h", "operators.cpp")]
    return built_library("card_operators", sources, arguments, folder(), str(torch.version.git_version))


def _cuda_headers() -> list[str]:
    """The runtime's own come first, since Triton's may be of another version. Only Triton has the compiler's."""
    if (torch.version.cuda or "").partition(".")[0] != _CUDA_MAJOR:
        raise OSError(f"it needs a build of torch for CUDA {_CUDA_MAJOR}, and this one is {torch.__version__}")
    try:
        runtime = Path(str(importlib.metadata.distribution("nvidia-cuda-runtime").locate_file("nvidia")))
    except importlib.metadata.PackageNotFoundError:
        raise OSError("it needs the headers in the package nvidia-cuda-runtime, which comes with torch") from None
    headers = [
        runtime / f"cu{_CUDA_MAJOR}/include" / "cuda_runtime_api.h",
        Path(triton.__file__).parent / "backends/nvidia/include" / "host_defines.h",
    ]
    if missing := [str(header) for header in headers if not header.exists()]:
        raise OSError(f"it needs CUDA's headers, and there is no {' and no '.join(missing)}")
    return [f"-I{header.parent}" for header in headers]
