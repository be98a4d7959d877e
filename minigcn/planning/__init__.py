"""Optimized execution of a model. docs/architecture.md works through an example.

The model runs once on a single-node graph, which records its steps (`Trace`). They are replayed on
the real graph, either for target nodes (`Plan`) or for all nodes in row blocks (`BlockPlan`).
Layers need no changes for this. A model that cannot be planned runs eagerly on all rows, and
`find_obstacle` reports why.
"""

from minigcn.planning.blocks import BlockPlan, has_many_edges, plan_blocks, should_use_blocks
from minigcn.planning.checking import find_obstacle, is_close
from minigcn.planning.dependence import find_input_dependence
from minigcn.planning.paired import PairedPlans, build_overlapping_plans
from minigcn.planning.plan import RowsFunction, make_planner, plan
from minigcn.planning.steps import load_rows
from minigcn.planning.trace import Trace

__all__ = [
    "BlockPlan",
    "PairedPlans",
    "RowsFunction",
    "Trace",
    "build_overlapping_plans",
    "find_input_dependence",
    "find_obstacle",
    "has_many_edges",
    "is_close",
    "load_rows",
    "make_planner",
    "plan",
    "plan_blocks",
    "should_use_blocks",
]
