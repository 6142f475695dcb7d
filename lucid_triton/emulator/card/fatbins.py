"""Finds the sm_90 code in a fatbin, which holds one source file's kernels, compressed, for each architecture."""

import ctypes
import functools
import hashlib
import struct
import subprocess
import tempfile
from pathlib import Path

import triton

_HEADER = struct.Struct("<6xHQ")  # its own size, and that of the rest


@functools.cache
def cubin(address: int) -> str:
    """The path of the cubin for the fatbin that is loaded at this address. It is kept in Triton's cache."""
    image = ctypes.string_at(address, sum(_HEADER.unpack(ctypes.string_at(address, _HEADER.size))))
    kept = Path(triton.knobs.cache.dir, "lucid_triton_torch_kernels", f"{hashlib.sha256(image).hexdigest()[:32]}.cubin")
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as folder:
            Path(folder, "all.fatbin").write_bytes(image)
            command = [triton.knobs.nvidia.cuobjdump.path, "-xelf", "sm_90", "all.fatbin"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            min(Path(folder).glob("*.cubin")).replace(kept)
    return str(kept)
