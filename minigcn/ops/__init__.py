"""The primitives: each function holds a forward computation and its gradient functions.

L is the loss, Y is a primitive's output, and `dy` is dL/dY. `map_rows(f, a, b)` equals `f(a, b)`,
and runs in parallel if the arrays are large.
"""

from minigcn.ops.activations import *
from minigcn.ops.arithmetic import *
from minigcn.ops.axes import *
from minigcn.ops.edges import *
from minigcn.ops.elementary import *
from minigcn.ops.features import *
from minigcn.ops.losses import *
from minigcn.ops.norms import *
from minigcn.ops.operands import *
from minigcn.ops.readouts import *
from minigcn.ops.reductions import *
from minigcn.ops.selection import *
from minigcn.ops.shapes import *
