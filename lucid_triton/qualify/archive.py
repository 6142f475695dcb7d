"""A qualification's working folder as one file: the journal, the tuning store, the reports and the logs."""

import contextlib
import io
import os
import tarfile
import time
import zlib
from pathlib import Path, PurePosixPath

from . import journal
from .journal import Journal, QualifyError

NAME = "qualify.tar.gz"
SCRATCH = "scratch"  # a folder that is left out

_LEFT_OUT = f"{SCRATCH}/", "cache/source/"  # any machine writes the generated source again
_MOST_LOG_BYTES = 1 << 20  # so that a child that floods its log cannot make the archive too large to fetch
_MOST_UNPACKED_BYTES = 1 << 30  # a whole qualification is some tens of megabytes


def pack(folder: Path, archive: Path) -> None:
    """Replaces `archive` in one step. Children may be writing in `folder` meanwhile."""
    draft = archive.with_name(f"{archive.name}.tmp")
    try:
        with tarfile.open(draft, "w:gz", compresslevel=6) as tar:
            for path in sorted(folder.rglob("*")):
                member = tarfile.TarInfo(path.relative_to(folder).as_posix())
                if path.is_file() and not path.name.startswith(".") and not member.name.startswith(_LEFT_OUT):
                    with contextlib.suppress(FileNotFoundError):
                        data = read_log(path) if path.suffix == ".log" else path.read_bytes()
                        member.size, member.mtime = len(data), int(time.time())
                        tar.addfile(member, io.BytesIO(data))
        os.replace(draft, archive)
    finally:
        draft.unlink(missing_ok=True)


def read_log(path: Path) -> bytes:
    """Of a long log, its two ends."""
    with path.open("rb") as file:
        if (excess := path.stat().st_size - _MOST_LOG_BYTES) <= 0:
            return file.read()
        head = file.read(_MOST_LOG_BYTES // 2)
        file.seek(excess, os.SEEK_CUR)
        return head + f"\n[{excess:,} bytes left out]\n".encode() + file.read(_MOST_LOG_BYTES // 2)


def unpack(archive: Path, folder: Path) -> Journal:
    try:
        with tarfile.open(archive) as tar:
            members = [member for member in tar if not member.isdir()]
            if sum(member.size for member in members) > _MOST_UNPACKED_BYTES:
                raise QualifyError("far too large to be an archive written by `lucid-triton qualify`")
            for member in members:
                _extract(tar, member, folder)
        return journal.load(folder)
    except (tarfile.TarError, EOFError, zlib.error):
        raise QualifyError(f"{archive}: not an archive, or one that is cut short") from None
    except OSError as error:
        raise QualifyError(f"{archive}: {error.strerror or error}") from None
    except QualifyError as error:
        raise QualifyError(f"{archive}: {error}") from None


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    name = PurePosixPath(member.name)
    if not member.isfile() or name.is_absolute() or ".." in name.parts or not (file := tar.extractfile(member)):
        raise QualifyError(f"its member {member.name!r} is not a plain file inside it")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(file.read())
