"""Atomic file writes."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]
_GENERIC_SUFFIX = re.compile(r"(\.(bin|dat|model|out|bak|new|te?mp|part|v?\d[\d_-]*))?")


def check_suffix(path: FilePath, *suffixes: str) -> str:
    """Return the suffix of `path`, which must be one of `suffixes`.

    A path whose suffix names no format, such as /dev/stdout or model.bin, gets the first.
    """
    if _GENERIC_SUFFIX.fullmatch(suffix := Path(path).suffix.lower()):
        return suffixes[0]
    if suffix not in suffixes:
        raise ValueError(
            f"Cannot write {path}: the suffix decides the format, and this output cannot be "
            f"{suffix}. Give it the suffix {' or '.join(suffixes)}."
        )
    return suffix


def check_writable(path: FilePath) -> None:
    """Raise OSError if `path` cannot be written, so that callers fail before long work."""
    if Path(path).is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a directory. Pass a file path.")
    if not Path(path).parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: create the directory {Path(path).parent} first."
        )
    target = Path(path).resolve()
    if target.is_file() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(f"Cannot write {path}: it is read-only. Choose another path.")
    if (target.is_file() or not Path(path).exists()) and not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its directory is read-only. Choose another.")


@contextmanager
def open_atomic(path: FilePath) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block exits without an exception."""
    check_writable(path)
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()  # follow symbolic links
    temporary_path = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
