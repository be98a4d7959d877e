"""An edge table with a header and no rows, such as the output of a failed nightly query."""

import pytest

import minigcn


@pytest.mark.parametrize("two_sided", [False, True])
def test_error_says_that_the_table_has_no_edge(two_sided, tmp_path):
    (path := tmp_path / "views.csv").write_text("user,film\n")
    with pytest.raises(ValueError, match=r"views\.csv lists no edge"):
        minigcn.read_tables(path, two_sided=two_sided)


def test_two_sided_graph_with_a_node_table_needs_no_edge(tmp_path):
    (path := tmp_path / "views.csv").write_text("user,film\n")
    assert minigcn.read_tables(path, {"id": ["a", "b"]}, two_sided=True).graph.num_nodes == 2
