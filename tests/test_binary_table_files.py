"""Arrow files and UTF-16 text are read, and other binary files are refused by their format."""

import pandas as pd
import polars as pl
import pytest
from test_tables import get_edge_ids

from minigcn import read_tables

EDGES = pd.DataFrame({"source": ["José", "Zoë"], "target": ["Zoë", "Åsa"]})
WRITERS = {
    "e.feather": EDGES.to_feather,
    "e.arrow": pl.from_pandas(EDGES).write_ipc,
    "e.pq": EDGES.to_parquet,
    "e.txt": lambda path: EDGES.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "e.csv.gz": lambda path: EDGES.to_csv(path, index=False, encoding="utf-16"),
    "e.csv": lambda path: path.write_text("\ufeff" + EDGES.to_csv(index=False), "utf-16-be"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_gives_edges_of_frame(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert get_edge_ids(read_tables(tmp_path / name).graph) == [("José", "Zoë"), ("Zoë", "Åsa")]


def test_pickle_error_names_format(tmp_path):
    EDGES.to_pickle(tmp_path / "e.pkl")
    with pytest.raises(ValueError, match="not a table format"):
        read_tables(tmp_path / "e.pkl")
