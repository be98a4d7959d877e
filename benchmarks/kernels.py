"""Throughput of the hot kernels, against this machine's peak: python -m benchmarks.kernels

The ceilings are measured too: a copy of a large array on every core, and BLAS on large squares.
"""

import numpy as np

from benchmarks import harness
from benchmarks.workloads import WORKLOADS
from minigcn import Tensor, ops
from minigcn.kernels import map_rows, multiply_matrices
from minigcn.kernels.dense import split_rows
from minigcn.kernels.threads import map_parallel, resolve_n_jobs
from minigcn.planning.fused import relu_dropout


def main():
    adj, rng = WORKLOADS["large"]().graph().adjacency, np.random.default_rng(0)
    h, w, square = (
        rng.standard_normal(shape, np.float32)
        for shape in ((adj.shape[0], 256), (256, 256), (4096, 4096))
    )
    copy, blocks = np.ones_like(h), split_rows(len(h), resolve_n_jobs(None))
    gathered_bytes, flops = adj.csr.nnz * (h[0].nbytes + 8) + h.nbytes, 2 * h.size * len(w)
    groups = {
        "GB/s": {
            "ceiling: copy": (
                2 * h.nbytes,
                lambda: map_parallel(lambda rows: np.copyto(copy[rows], h[rows]), blocks),
            ),
            "Â H, counting each row read": (gathered_bytes, lambda: multiply_matrices(adj, h)),
            "H + b": (2 * h.nbytes, lambda: map_rows(np.add, h, w[0])),
            "ReLU": (2 * h.nbytes, lambda: ops.relu(h)),
            "ReLU and dropout": (2 * h.nbytes, lambda: relu_dropout(Tensor(h), 0.5)),
        },
        "GFLOP/s": {
            "ceiling: 4096³ product": (2 * 4096**3, lambda: square @ square),
            "H W": (flops, lambda: multiply_matrices(h, w)),
            "Hᵀ dY": (flops, lambda: multiply_matrices(h.T, copy)),
        },
    }
    harness.describe_machine()
    harness.print_header("kernel (large graph, 256 wide)", "rate", "of the ceiling")
    for unit, kernels in groups.items():
        rates = [
            amount / harness.measure_median_seconds(kernel, 1) / 1e9
            for amount, kernel in kernels.values()
        ]
        for name, rate in zip(kernels, rates, strict=True):
            harness.print_row(name, f"{rate:.0f} {unit}", f"{rate / rates[0]:.0%}")


if __name__ == "__main__":
    main()
