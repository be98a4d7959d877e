"""The base class of optimizers: parameter groups, the loop over them, and saving their state."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from minigcn.autograd import Tensor, set_recording
from minigcn.kernels import Array

Params = Iterable[Tensor] | Iterable[dict[str, Any]]
Options = dict[str, Any]


class Optimizer:
    """A subclass passes its options as `defaults`, and defines `update`.

    `params` holds parameters, or groups such as {"params": [...], "weight_decay": 0} whose options
    override the defaults. `param_groups` can be changed between steps. `state` has a dict for each
    parameter, for values that last from one step to the next.
    """

    def __init__(self, params: Params, defaults: Options) -> None:
        self.defaults = defaults
        self.param_groups: list[Options] = []
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        if isinstance(params, Tensor):
            raise TypeError("params is one tensor. Pass a list: [tensor], or model.parameters().")
        items: list[Any] = list(params)
        for group in items if items and isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)
        if not self._list_parameters():
            raise ValueError("params is empty: pass model.parameters().")

    def update(self, w: Array, grad: Array, state: dict[str, Any], group: Options) -> None:
        """Write the new weights into the array `w`. It must not change `grad`."""
        raise NotImplementedError(f"{type(self).__name__} must define update or step.")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update, in place, every parameter that has a gradient. `closure` may compute those."""
        loss = set_recording(True)(closure)() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    grad = np.asarray(parameter.grad)
                    self.update(parameter.data, grad, self.state[parameter], group)
                    parameter.version += 1
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def add_param_group(self, group: Options) -> None:
        if "params" not in group or group.keys() - {"params", "initial_lr", *self.defaults}:
            raise ValueError(
                f"A group has keys {list(group)}. Use 'params' and any of {list(self.defaults)}."
            )
        params = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        if not all(isinstance(parameter, Tensor) for parameter in params):
            raise ValueError("params must hold tensors: pass model.parameters(), not their arrays.")
        if not all(parameter.is_leaf or parameter.retains_grad for parameter in params):
            raise ValueError("params holds a computed tensor. Wrap its values in a Parameter.")
        if len(set(parameters := self._list_parameters() + params)) < len(parameters):
            raise ValueError("params has duplicates: pass model.parameters().")
        group = self.defaults | group | {"params": params}
        self.check_options(group)
        self.param_groups.append(group)

    def check_options(self, group: Options) -> None:
        for name in ("lr", "eps", "weight_decay", "momentum"):
            if not 0 <= group.get(name, 0) < math.inf:
                raise ValueError(f"{name} is {group[name]}, but must be finite and not negative.")

    def state_dict(self) -> dict[str, Any]:
        """A copy of the options and the state, in which each parameter is its index."""
        indices = {parameter: index for index, parameter in enumerate(self._list_parameters())}
        groups = [g | {"params": [indices[p] for p in g["params"]]} for g in self.param_groups]
        state = {index: self.state[p] for p, index in indices.items() if self.state.get(p)}
        return copy.deepcopy({"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`. If it does not fit, nothing changes."""
        state, groups = copy.deepcopy((state_dict["state"], state_dict["param_groups"]))
        expected, actual = ([len(g["params"]) for g in gs] for gs in (self.param_groups, groups))
        if actual != expected:
            raise ValueError(f"The groups have {expected} parameters, but state_dict has {actual}.")
        if missing := {name for group in groups for name in self.defaults if name not in group}:
            raise ValueError(f"state_dict is of another optimizer: it lacks {sorted(missing)}.")
        parameters = self._list_parameters()
        for index, values in state.items():
            for name, value in values.items():
                if isinstance(value, np.ndarray) and value.shape != parameters[index].shape:
                    raise ValueError(
                        f"Parameter {index} has shape {parameters[index].shape}, but its {name} "
                        f"in state_dict has shape {value.shape}."
                    )
        self.state = defaultdict(dict, {parameters[index]: state[index] for index in state})
        for group, saved in zip(self.param_groups, groups, strict=True):
            group.update(saved, params=group["params"])

    def __repr__(self) -> str:
        groups = (group | {"params": len(group["params"])} for group in self.param_groups)
        return f"{type(self).__name__}({', '.join(map(str, groups))})"

    def _list_parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif parameter.grad is not None:
            parameter.grad[...] = 0
