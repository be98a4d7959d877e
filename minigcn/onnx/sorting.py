"""Edge sorting and deduplication, which dominate an exported model's run time."""

import numpy as np

from minigcn.onnx.builder import Value

# A runtime with 32-bit integers, such as OpenVINO, saturates or truncates this to about 2³¹.
MAX_KEY = 2**62 + 2**31 - 2**10
MAX_EXACT_INTEGER = 2**24  # OpenVINO divides integers as if they were float32
MAX_RADIX_PASSES = 3


def sort_symmetric_keys(source: Value, target: Value, count: Value) -> Value:
    """Return the sorted keys row · N + column of both directions of each edge, and of all loops.

    Some duplicates may remain. The lower and the upper triangle are sorted in parallel,
    on two threads, and then interleaved: a row is its lower part, its loop and its upper part.
    """
    g = source.g
    # The self loop at node 0 always exists, and keeps the tensors non-empty.
    keys = _deduplicate_keys(g.concat(g.Max(source, target) * count + g.Min(source, target), [0]))
    high = keys / count
    low, size = keys - high * count, keys.length()
    triangles, _ = g.sort(g.concat(keys, low * count + high).reshape(2, size))
    lower, upper = triangles[0], triangles[1]

    def count_cumulative(rows: Value, exclusive: int) -> Value:
        per_row = g.scatter_add(g.full(np.float64(1), size), rows, count).astype(np.int64)
        return g.CumSum(per_row, np.int64(0), exclusive=exclusive)

    nodes, rank = g.arange(count), g.arange(size)
    lower_ends = count_cumulative(high, exclusive=0)  # including the row itself
    other_starts = count_cumulative(low, exclusive=1) + nodes  # upper entries and loops
    indices = g.concat(
        rank + g.GatherElements(other_starts, lower / count),
        lower_ends + other_starts,
        rank + g.GatherElements(lower_ends + nodes + 1, upper / count),
    )
    keys = g.concat(lower, nodes * (count + 1), upper)
    return g.ScatterElements(keys, indices, keys)


def _deduplicate_keys(keys: Value) -> Value:
    """Drop most duplicates with a hash table: those keys whose slot stores an equal key."""
    g = keys.g
    size, indices = keys.length() * 3 + 1, g.arange(keys.length())
    slots = keys - keys / size * size
    stored_indices = g.ScatterElements(g.full(np.int64(0), size), slots, indices).take(slots)
    is_retained = g.Equal(stored_indices, indices) | g.Not(g.Equal(keys.take(stored_indices), keys))
    return g.Compress(keys, is_retained, axis=0)


def deduplicate_pairs(source: Value, target: Value, count: Value) -> list[Value]:
    """Drop most duplicate undirected pairs likewise, with no key that overflows 32 bits.

    A pair's slot is low · stride + high, so two pairs with equal slots and equal `low` are equal.
    """
    g = source.g
    source, target = g.concat(source, [0]), g.concat(target, [0])  # keeps them non-empty
    low, high, indices = g.Min(source, target), g.Max(source, target), g.arange(source.length())
    stride = source.length() * 3 / count
    slots = low * stride + high
    table = g.ScatterElements(g.full(np.int64(0), count * stride + count), slots, indices)
    stored_indices = table.take(slots)
    # Keep a pair if its slot stores its own index (both are true) or another pair (neither is).
    is_retained = g.Equal(g.Equal(stored_indices, indices), g.Equal(low.take(stored_indices), low))
    retained_indices = g.Compress(indices, is_retained, axis=0)
    return [low.take(retained_indices), high.take(retained_indices)]


def sort_pairs(rows: Value, columns: Value, height: Value, width: Value) -> tuple[Value, Value]:
    """Sort pairs of indices below `height` and `width`, by row and then by column.

    Returns the order, and a key for each sorted pair. Among the pairs of two consecutive rows,
    equal keys mean equal pairs.
    """
    g = rows.g
    if not g.portable:
        keys, order = g.sort(rows * width + columns)
        return order, keys
    # The first sort takes as much of the row as fits in a key, which with 64 bits is all of it.
    base = MAX_KEY / (width + 1)
    keys = g.Mod(rows, base) * width + columns
    order = _sort_high_digits(g.sort(keys)[1], rows, height, base)
    return order, keys.take(order)


def _sort_high_digits(order: Value, rows: Value, height: Value, base: Value) -> Value:
    """Continue a radix sort of `rows`, which `order` sorts modulo `base`, through rows / base.

    TopK is not stable in OpenVINO, so each key is a digit followed by the index so far. Once no
    digit is left, a sort gets an empty tensor, which costs a GPU no kernel launch.
    """
    g, size = rows.g, rows.length()
    radix, max_quotient = MAX_KEY / (size + 1), (height - 1) / base
    unsorted_count = g.Min(max_quotient, 1) * size
    unsorted, indices = order[:unsorted_count], g.arange(unsorted_count)
    quotients = rows.take(unsorted) / base
    permutation = g.sort(g.Mod(quotients, radix) * size + indices, count=unsorted_count)[1]
    for _ in range(MAX_RADIX_PASSES - 1):
        unsorted, quotients = unsorted.take(permutation), quotients.take(permutation) / radix
        max_quotient = max_quotient / radix
        count = g.Min(max_quotient, 1) * size
        keys = (g.Mod(quotients, radix) * size + indices)[:count]
        permutation = g.concat(g.sort(keys, count=count)[1], indices[count:])
    fits = (max_quotient < radix) & (height <= MAX_EXACT_INTEGER)
    size = g.add_check(size, fits, "the graph is too large for a portable file")
    return g.concat(unsorted.take(permutation), order[unsorted_count:size])


def mark_changes(values: Value) -> Value:
    """Whether each of `values`, which are not negative, differs from the one before."""
    g = values.g
    return g.Not(g.Equal(values, g.concat([-1], values[:-1])))
