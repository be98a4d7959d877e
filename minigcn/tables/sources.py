"""Loading a path or a frame as text or as a table. A file's suffix selects its reader."""

import gzip
import io
import os
import re
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from minigcn.errors import InputError, Option
from minigcn.extras import import_optional
from minigcn.tables import graph_files
from minigcn.tables.frames import FrameTable, convert_arrow_table
from minigcn.tables.pajek import parse_pajek
from minigcn.tables.sdf import SdfTable, is_sdf
from minigcn.tables.workbooks import read_workbook

MAX_BYTES = 4 << 30
MAX_EXPANSION = 500  # of a gzipped file; real tables have compression ratios of 3 to 200

GRAPH_PARSERS: dict[str, Callable[[Any], graph_files.GraphRecords]] = {
    ".graphml": graph_files.parse_graphml,
    ".gexf": graph_files.parse_gexf,
    ".gml": graph_files.parse_gml,
    ".net": parse_pajek,
    ".adjlist": graph_files.parse_adjacency_list,
    ".json": graph_files.parse_json,
    ".cyjs": graph_files.parse_json,
    ".sif": graph_files.parse_sif,
}
ARROW_MODULES = {
    **dict.fromkeys([".parquet", ".pq"], "pyarrow.parquet"),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], "pyarrow.feather"),
}
XML_SUFFIXES = ".graphml", ".gexf"  # these files declare their own encoding
UNSUPPORTED_FORMATS = {
    r"\.jsonl$": "JSON Lines, which is not supported. Pass a data frame to read_tables",
    r"\.(dot|gv|xgmml|gdf|dl|lgl|gephi|cys)$": "in a graph format that is not supported. "
    "Export it as GraphML",
    r"\.(xls|xlsb|ods)$": "in a workbook format that is not supported. Save it as .xlsx or .csv",
    r"\.(pkl|pickle|pt|np[yz])$": "not a table format. Load it in Python, and pass a data frame to "
    "read_tables, or arrays to Graph",
    r"\.(zip|bz2|xz|zst|7z|tar|tgz)$": "an archive. Extract it; only .gz is read directly",
    r"_(A|graph_indicator|graph_labels|node_labels)\.txt$": "part of a TU dataset, whose tables "
    "have no header and no ids. Load it with PyG's TUDataset, and convert it with from_pyg",
}


class TextFile(NamedTuple):
    """A delimited file, before header detection."""

    name: str
    text: str

    @property
    def is_declared_directed(self) -> bool:
        """KONECT's and SNAP's files declare this in their first line."""
        return bool(re.match(r"%\s*asym\b|# Directed graph\b", self.text))


Source = TextFile | FrameTable


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def load_source(
    source: Any, role: str, encoding: str | None, directed: bool | None = None
) -> Source | None:
    """Return the table for `role`. A graph file has two, "edges" and "nodes"."""
    if source is None or isinstance(source, TextFile | FrameTable):
        return source
    if not is_path(source):
        return FrameTable(source, role)
    path = Path(source)
    name = path.name.removesuffix(".gz")
    suffix = Path(name).suffix.lower()
    if path.stat().st_size > MAX_BYTES:
        raise _make_size_error(path)
    for pattern, description in UNSUPPORTED_FORMATS.items():
        if re.search(pattern, name):
            raise ValueError(f"{source} is {description}.")
    content: str | bytes = ""
    if suffix not in (*XML_SUFFIXES, *ARROW_MODULES, ".mtx", ".xlsx", ".xlsm"):
        content = _read_text(path, encoding)
        if is_sdf(path):
            return SdfTable(content, str(source))
        is_edge_list = role == "edges" and graph_files.has_attribute_dicts(content)
        if suffix not in GRAPH_PARSERS and not is_edge_list:
            return TextFile(str(source), content)
    try:
        if suffix in ARROW_MODULES:
            return FrameTable(_read_arrow_file(path, ARROW_MODULES[suffix]), str(source))
        if suffix in (".xlsx", ".xlsm"):
            return TextFile(str(source), read_workbook(path, role))
        if suffix == ".mtx":
            return _read_matrix_market(path, bool(directed))
        if suffix in XML_SUFFIXES:  # Latin-1 maps each byte to one character and back
            content = _read_text(path, "latin-1", is_binary=True).encode("latin-1")
        records = GRAPH_PARSERS.get(suffix, graph_files.parse_edge_list)(content)
        return records.to_table(str(source), role, directed)
    except ImportError, MemoryError:
        raise
    except Exception as error:  # these libraries' errors share no other base class
        raise ValueError(f"{source} cannot be read as a {suffix} file: {error}") from error


def enable_bytes_repr(source: Any, role: str) -> Any:
    """Return `source` as a `FrameTable` with `uses_bytes_repr`, if it can have cells of bytes."""
    if source is None or (is_path(source) and Path(source).suffix.lower() not in ARROW_MODULES):
        return source
    table = load_source(source, role, None)
    if isinstance(table, FrameTable):
        table.uses_bytes_repr = True
    return table


def _read_arrow_file(path: Path, module: str) -> Any:
    import_optional("pandas")
    return convert_arrow_table(import_module(module).read_table(path))


def _read_matrix_market(path: Path, directed: bool) -> FrameTable:
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array, tril

    height, width, entry_count, _, field, symmetry = mminfo(path)
    max_size = path.stat().st_size * (MAX_EXPANSION if path.suffix == ".gz" else 1)
    if max(entry_count, height / 100, width / 100) > max_size:
        raise ValueError("it declares more than it holds")
    matrix = coo_array(mmread(path, spmatrix=False))
    if symmetry == "symmetric" and not directed:  # each edge once, as in the file
        matrix = tril(matrix)
    edges = {"source": matrix.row + 1, "target": matrix.col + 1}
    table = FrameTable(edges | ({} if field == "pattern" else {"weight": matrix.data}), str(path))
    table.declared_nodes = list(map(str, range(1, max(height, width) + 1)))
    table.is_declared_two_sided = height != width
    return table


def _make_size_error(path: Path) -> ValueError:
    return ValueError(
        f"{path} is over the limit of {MAX_BYTES >> 30} GiB. Build the Graph from arrays."
    )


def _detect_codec(file: Any) -> str:
    """Excel's Unicode text and PowerShell's output are UTF-16 with a byte order mark."""
    return "utf-16" if file.peek(2)[:2] in (BOM_UTF16_LE, BOM_UTF16_BE) else "utf-8-sig"


def _read_text(path: Path, encoding: str | None, is_binary: bool = False) -> str:
    is_gzipped = path.suffix.lower() == ".gz"
    chunks, length = [], 0
    newline = "" if is_binary else None
    try:
        with (
            open(path, "rb") as raw,
            gzip.open(raw) if is_gzipped else raw as binary,
            io.TextIOWrapper(binary, encoding or _detect_codec(binary), newline=newline) as file,
        ):
            while chunk := file.read(1 << 22):
                length += len(chunk)
                if "\0" in chunk and not is_binary:
                    raise UnicodeError
                if length > MAX_BYTES:
                    raise _make_size_error(path)
                if is_gzipped and length > max(1 << 26, MAX_EXPANSION * raw.tell()):
                    raise ValueError(
                        f"{path} expands over {MAX_EXPANSION} times. If it is valid, decompress it."
                    )
                chunks.append(chunk)
    except UnicodeError:
        raise InputError(
            t"{path} is not {encoding or 'UTF-8'} text. Name its encoding, as in "
            t"{Option('encoding', 'cp1252')} or {Option('encoding', 'utf-16')}."
        ) from None
    except LookupError:
        raise ValueError(f"There is no text encoding {encoding!r}. Check its spelling.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(
            f"{path} is not a complete gzip file ({error}). Compress it again."
        ) from None
    return "".join(chunks)
