"""Example datasets: Zachary's karate club, and the Planetoid citation graphs."""

import hashlib
import io
import os
import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from minigcn.graph import Graph
from minigcn.graph.dataset import Dataset
from minigcn.io.atomic import FilePath, open_atomic

# Zachary 1977: each node's neighbours of higher index, and the members of the officer's club.
_KARATE_NEIGHBOURS = {
    0: [1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 17, 19, 21, 31], 1: [2, 3, 7, 13, 17, 19, 21, 30],
    2: [3, 7, 8, 9, 13, 27, 28, 32], 3: [7, 12, 13], 4: [6, 10], 5: [6, 10, 16], 6: [16],
    8: [30, 32, 33], 9: [33], 13: [33], 14: [32, 33], 15: [32, 33], 18: [32, 33], 19: [33],
    20: [32, 33], 22: [32, 33], 23: [25, 27, 29, 32, 33], 24: [25, 27, 31], 25: [31],
    26: [29, 33], 27: [33], 28: [31, 33], 29: [32, 33], 30: [32, 33], 31: [32, 33], 32: [33],
}  # fmt: skip
_OFFICER_CLUB = [9, 14, 15, 18, 20, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33]
# Each node's community in the partition of maximum modularity (Brandes et al. 2008).
KARATE_COMMUNITIES = [int(digit) for digit in "0000111022100022102020233323322322"]

PLANETOID_URL = (
    "https://raw.githubusercontent.com/kimiyoung/planetoid/"
    "af6abf468a772cc055bec88c52e4d6f51b7c37e3/data"
)
_SHA256 = {
    "ind.cora.allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
    "ind.cora.ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
    "ind.cora.tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
    "ind.cora.ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
    "ind.cora.y": "94465c14eb53e04ca262198dcbb2521ee8af60fb3f3d546cd6ca24a511b0e7d1",
    "ind.cora.graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
    "ind.cora.test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
    "ind.citeseer.allx": "2ac30345d95c9ec933a817ee0bdd6a5f077f8c184a20e696910192d534414668",
    "ind.citeseer.ally": "f704b2d986dde6c2669934de1f3ae5696a6cf9455c0f6b2646a2d135ea0a1c95",
    "ind.citeseer.tx": "539a8906a2da97628d212f2fdd668c109a8b3f0d36574b59e5d3fd5b5303da21",
    "ind.citeseer.ty": "55e5bd1ba1e733a04598753ad1a8d57957f4b8f89e74519f41f4f4938767e4ce",
    "ind.citeseer.y": "8ba87e515d8e3ee3cf52f6d2c5b86aa73f11ecad825a808455209ec26cd54924",
    "ind.citeseer.graph": "d79a4ef9d3e7169aee8946145f6b7306e35bc79bffad26346cfb94e10e9912a7",
    "ind.citeseer.test.index": "2af990671580b6b2df5d158d1038f8292e30c9cd821b5453f399659b25b723d4",
}
_MAX_DOWNLOAD_BYTES = 1 << 21  # the largest file has 0.6 MB


def karate_club() -> Dataset:
    """34 members and 78 friendships, with no features. Only the two leaders are for training."""
    edges = np.transpose(
        [(a, b) for a, neighbours in _KARATE_NEIGHBOURS.items() for b in neighbours]
    )
    y = np.where(np.isin(np.arange(34), _OFFICER_CLUB), "Officer", "Mr. Hi")
    leaders = np.isin(np.arange(34), [0, 33])
    return Dataset(Graph(edge_index=edges), y, train_mask=leaders, test_mask=~leaders)


def planetoid(name: str, cache: FilePath | None = None, url: str = PLANETOID_URL) -> Dataset:
    """Cora or Citeseer (Sen et al. 2008) with the split of Yang, Cohen and Salakhutdinov (2016).

    The files are downloaded once into `cache`: by default $MINIGCN_CACHE, or ~/.cache/minigcn.
    `y` holds class indices, and None for Citeseer's 15 unlabelled nodes.
    """
    name = name.lower()
    if name not in ("cora", "citeseer"):
        raise ValueError(f"There is no dataset {name!r}. Use 'cora' or 'citeseer'.")
    directory = Path(cache or os.environ.get("MINIGCN_CACHE") or Path.home() / ".cache" / "minigcn")
    parts = "allx", "ally", "tx", "ty", "y", "graph", "test.index"
    *pickles, test_index = (_fetch_verified(f"ind.{name}.{part}", directory, url) for part in parts)
    with warnings.catch_warnings(action="ignore"):  # the pickles import deprecated modules
        all_x, all_y, test_x, test_y, train_y, neighbours = (
            _LegacyUnpickler(io.BytesIO(data), encoding="latin1").load() for data in pickles
        )

    test = np.array(test_index.split(), np.int64)
    num_nodes, nodes = len(neighbours), np.concatenate([np.arange(len(all_y)), test])
    rows = vstack([all_x, test_x], "coo")
    x = csr_array((rows.data, (nodes[rows.row], rows.col)), (num_nodes, rows.shape[1]))
    y: Any = np.full(num_nodes, None)
    y[nodes] = np.vstack([all_y, test_y]).argmax(axis=1).tolist()
    edges = np.transpose([(a, b) for a, cited in neighbours.items() for b in cited])
    indices, train_count = np.arange(num_nodes), len(train_y)
    val = (indices >= train_count) & (indices < train_count + 500)
    return Dataset(Graph(x, edges), y, indices < train_count, val, np.isin(indices, test))


class _LegacyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """SciPy 2 has no scipy.sparse.csr."""
        return super().find_class(module.replace("scipy.sparse.csr", "scipy.sparse"), name)


def _fetch_verified(file: str, cache_directory: Path, url: str) -> bytes:
    """Return the cached or downloaded file. Unpickling runs code, so its SHA-256 must match."""
    path = cache_directory / file
    if path.is_file() and hashlib.sha256(data := path.read_bytes()).hexdigest() == _SHA256[file]:
        return data
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(f"{url}/{file}", timeout=60) as response:
            data = bytes(response.read(_MAX_DOWNLOAD_BYTES))
    except (OSError, HTTPException) as error:
        raise OSError(f"Cannot download {url}/{file} ({error}). Copy it to {path}.") from error
    if hashlib.sha256(data).hexdigest() != _SHA256[file]:
        raise ValueError(f"{url}/{file} has the wrong SHA-256 and was not opened. Try again later.")
    cache_directory.mkdir(parents=True, exist_ok=True)
    with open_atomic(path) as stream:
        stream.write(data)
    return data
