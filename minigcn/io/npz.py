"""Reading untrusted .npz archives: pickles are rejected, and declared sizes are validated."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from minigcn.io.atomic import FilePath
from minigcn.kernels import Array

MAX_ZIP_RATIO = 1100  # the limit of deflate is 1032 to 1


def read_arrays(path: FilePath) -> dict[str, Array]:
    """Return every array in the archive. A ValueError gives the cause, but not `path`."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            min_size = sum(m.file_size / (MAX_ZIP_RATIO if m.compress_type else 1) for m in members)
            if min_size > Path(path).stat().st_size:
                raise ValueError("it declares more data than it holds")
            return {m.filename.removesuffix(".npy"): _read_member(archive, m) for m in members}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError("it is truncated, damaged, or not an .npz archive") from error


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    if not member.filename.endswith(".npy"):
        raise ValueError(f"it holds {member.filename!r}, which is not an array")
    with archive.open(member) as file:
        is_v1 = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_v1 else npy.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded")
        if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size - file.tell():
            raise ValueError(f"{member.filename} declares more data than it holds")
        file.seek(0)
        return np.asarray(npy.read_array(file, allow_pickle=False))
