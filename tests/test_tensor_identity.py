"""`==` on tensors is element-wise, so code that compares or searches for them uses identity."""

import minigcn
from minigcn.planning.checking import _is_equal


def test_tape_entries_compare_by_identity():
    x = minigcn.ones(3, requires_grad=True)
    with minigcn.Tape() as tape:
        (x * 2).sum()
    assert [tape.entries.index(entry) for entry in tape.entries] == list(range(len(tape.entries)))


def test_tensor_options_of_a_primitive_compare_by_identity():
    x = minigcn.ones(3)
    assert _is_equal(x, x)
    assert not _is_equal(x, minigcn.zeros(3))
