"""Estimating whether a full batch fits in memory, before training starts."""

import math
import os
import re
from pathlib import Path

from minigcn.errors import Message, Option
from minigcn.graph import Graph
from minigcn.planning import Trace
from minigcn.planning.steps import get_declaration, get_inputs


def check_full_batch(trace: Trace, row_count: int, graph: Graph) -> None:
    """Raise MemoryError if a training step on `row_count` rows clearly exceeds the free memory."""
    if trace.obstacle:  # there are no steps to estimate from
        return
    degree = len(graph.pattern.values) / graph.num_nodes
    widths = {
        t: math.prod(t.shape) * (degree if t in trace.edge_tensors else 1)
        for t in trace.hops
        if t.step and not t.is_sparse
    }
    saved = {t for t in widths if get_declaration(t).saves == "output"}
    saved.update(s for t in widths if get_declaration(t).saves == "inputs" for s in get_inputs(t))
    two_gradients = 2 * max(widths.values(), default=0)
    required = 4 * row_count * (sum(widths.get(tensor, 0) for tensor in saved) + two_gradients)
    if required > 1 << 26 and required > (available := get_available_bytes()):
        sizes = f"needs about {required / 2**30:.1f} GiB, and {available / 2**30:.1f} GiB are free"
        advice = t"Train in mini-batches with {Option('batch_size', 1024)}."
        raise MemoryError(Message(t"A full batch {sizes}. {advice}"))


def get_available_bytes() -> float:
    """The minimum of the machine's free memory and the limits of a container or `ulimit -v`."""
    limits = [math.inf]
    if (free := _read_integer("/proc/meminfo", r"MemAvailable:\s*(\d+)")) is not None:
        limits.append(free * 1024)
    elif "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ()):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path, pattern, usage in (
        ("/sys/fs/cgroup/memory.max", r"(\d+)", "RssAnon"),
        ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"(\d+)", "RssAnon"),
        ("/proc/self/limits", r"Max address space\s*(\d+)", "VmSize"),
    ):
        if (limit := _read_integer(path, pattern)) is not None:
            used_kib = _read_integer("/proc/self/status", rf"{usage}:\s*(\d+)") or 0
            limits.append(limit - 1024 * used_kib)
    return min(limits)


def _read_integer(path: str, pattern: str) -> int | None:
    match = re.search(pattern, Path(path).read_text()) if os.access(path, os.R_OK) else None
    return int(match[1]) if match else None
