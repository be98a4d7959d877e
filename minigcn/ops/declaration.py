"""Properties that a primitive declares, which the planner uses to optimize it."""

from collections.abc import Callable
from functools import wraps
from typing import Literal, NamedTuple, ParamSpec, get_args

from minigcn.autograd import Step, Tensor, detects_writes, sample_saved_values

Params = ParamSpec("Params")
Saves = Literal["inputs", "output", "nothing"]


class Declaration(NamedTuple):
    function: Callable[..., Tensor]
    row_wise: bool | Callable[..., bool]
    saves: Saves
    pure: bool
    batch_wise: bool

    def is_row_wise(self, step: Step) -> bool:
        rule = self.row_wise
        return rule(*step.inputs, **step.options) if callable(rule) else rule


def primitive(
    *,
    row_wise: bool | Callable[..., bool],
    saves: Saves = "inputs",
    pure: bool = True,
    batch_wise: bool = False,
) -> Callable[[Callable[Params, Tensor]], Callable[Params, Tensor]]:
    """Declare the properties of a function that returns the result of `record`.

    The planner replays it as `function(*inputs, **options)`, with the arguments given to `record`.

    row_wise: whether row i of the output depends only on row i of each per-node input. It can be a
        predicate of the same arguments.
    saves: what the gradient functions read. With "inputs" they may read their inputs' `.data`. With
        "output" they read only an output-sized array that the primitive created, and with "nothing"
        no such array. In both of those cases the inputs are freed early.
    pure: False if it draws random numbers or updates a buffer, and so must run on every pass.
    batch_wise: True if it reads all rows, but in a mini-batch should read only the batch's rows.
    """
    if saves not in get_args(Saves):
        raise ValueError(f"saves is {saves!r}, but must be one of {get_args(Saves)}.")

    def decorate(function: Callable[Params, Tensor]) -> Callable[Params, Tensor]:
        @wraps(function)
        def wrapper(*args: Params.args, **kwargs: Params.kwargs) -> Tensor:
            output = function(*args, **kwargs)
            if (step := output.step) is None or step.declaration is not None:
                return output
            # The function may return an input unchanged, as dropout does in eval mode.
            if id(output) not in map(id, (*args, *kwargs.values())):
                step.declaration = declaration
                if saves != "nothing" and output.requires_grad and detects_writes.get():
                    step.samples = sample_saved_values(output, step)
            return output

        declaration = Declaration(wrapper, row_wise, saves, pure, batch_wise)
        return wrapper

    return decorate
