"""PyTorch's functions on tensors, with its names and semantics, composed from `ops/`.

Each is available as `minigcn.name(x)`, and most as `x.name()`. No gradient is written here. The
planner and the exporter treat this code as a user's, so they detect where it reads a tensor's
values or row count. Names such as `sum` and `max` shadow Python's in these modules.
"""

# ruff: noqa: F403
from minigcn.functions.creation import *
from minigcn.functions.elementwise import *
from minigcn.functions.in_place import *
from minigcn.functions.indexing import *
from minigcn.functions.products import *
from minigcn.functions.reductions import *
from minigcn.functions.shapes import *
