"""The base class of every layer and model."""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from reprlib import recursive_repr
from typing import Any, NamedTuple, Self

import numpy as np

from minigcn.autograd import Buffer, Parameter, Tensor
from minigcn.kernels import Array
from minigcn.ops.operands import convert_operand
from minigcn.optim.optimizer import clear_gradients


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Members[Member](list[Member]):
    """A list that `next` consumes, as it does PyTorch's generators. `in` compares identities."""

    def __next__(self) -> Member:
        if not self:
            raise StopIteration
        return self.pop(0)

    def __contains__(self, value: object) -> bool:
        return any(member is value for member in self)


class Module:
    """Subclasses define `forward`. Members of attributes, lists and dicts are auto-registered."""

    training = True
    forward: Callable[..., Tensor]

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.forward(*args, **kwargs)

    @recursive_repr()
    def __repr__(self) -> str:
        """The tree of submodules, with the options of each."""
        lines = [f"({name}): {child!r}" for name, child in self.named_children()]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines]))
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ')}\n)"

    def extra_repr(self) -> str:
        """The options that `repr` shows: by default, the public numbers and strings."""
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, Real | str) and name != "training" and name[0] != "_"
        )

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        return Members(self._find_members(Parameter))

    def parameters(self) -> list[Parameter]:
        return Members(parameter for _, parameter in self._find_members(Parameter))

    def named_buffers(self) -> list[tuple[str, Buffer]]:
        return Members(self._find_members(Buffer))

    def buffers(self) -> list[Buffer]:
        return Members(buffer for _, buffer in self._find_members(Buffer))

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, under the name "", and all modules inside it."""
        return Members(self._find_members(Module))

    def modules(self) -> list[Module]:
        return Members(module for _, module in self._find_members(Module))

    def named_children(self) -> list[tuple[str, Module]]:
        """The direct submodules."""
        return Members(list(self._find_members(Module, recurse=False))[1:])

    def children(self) -> list[Module]:
        return Members(module for _, module in self.named_children())

    def register_buffer(self, name: str, tensor: Any) -> None:
        buffer = None if tensor is None else Buffer(0)
        if buffer is not None:  # it keeps integers and booleans
            buffer.data = convert_operand(tensor).data.copy()
        setattr(self, name, buffer)

    def add_module(self, name: str, member: Any) -> None:
        setattr(self, name, member)

    register_parameter = add_module

    def apply(self, function: Callable[[Module], Any]) -> Self:
        """Call `function` on each submodule, and then on this module."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def to(self, *targets: Any, **options: Any) -> Self:
        """Convert the float weights, with the arguments of `Tensor.to`."""
        dtype = convert_operand(0).to(*targets, **options).dtype  # an integer, for only a device
        for tensor in self.named_tensors().values() if dtype.kind == "f" else ():
            if tensor.is_floating_point() and tensor.dtype != dtype:
                tensor.data, tensor.grad = tensor.data.astype(dtype), None
                tensor.version += 1
        return self

    cpu = to

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def train(self, mode: bool = True) -> Self:
        """Set training mode, which enables dropout, on this module and all submodules."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Set eval mode, which disables dropout."""
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    def named_tensors(self) -> dict[str, Tensor]:
        """Return the parameters and buffers by name."""
        return dict(self._find_members(Parameter, Buffer))

    def state_dict(self) -> dict[str, Array]:
        """A copy of the weights, under names such as "gcn_1.weight"."""
        return {name: tensor.data.copy() for name, tensor in self.named_tensors().items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Without `strict`, names that only the model or only `state` has are skipped."""
        tensors = self.named_tensors()
        expected = {name: t.shape for name, t in tensors.items() if strict or name in state}
        arrays = {n: a.data if isinstance(a, Tensor) else a for n, a in state.items()}
        actual = {name: np.shape(a) for name, a in arrays.items() if strict or name in tensors}
        if actual != expected:
            raise ValueError(f"The model expects the weights {expected}, but got {actual}.")
        for name in expected:
            tensors[name].assign(arrays[name])
        return IncompatibleKeys(
            [name for name in tensors if name not in state],
            [name for name in state if name not in tensors],
        )

    def _find_members(self, *classes: type, recurse: bool = True) -> Iterator[tuple[str, Any]]:
        """Yield (path, value) for each distinct instance of `classes` here, including self."""
        visited: set[int] = set()
        stack: list[tuple[str, Any]] = [("", self)]
        while stack:
            name, member = stack.pop()
            if id(member) in visited:
                continue
            visited.add(id(member))
            if isinstance(member, classes):
                yield name.removeprefix("."), member
            is_expanded = isinstance(member, Module) and (recurse or member is self)
            container = vars(member) if is_expanded else member
            if isinstance(container, dict | list | tuple):
                items = container.items() if isinstance(container, dict) else enumerate(container)
                stack += reversed([(f"{name}.{key}", value) for key, value in items])

    def double(self) -> Self:
        return self.to(np.float64)

    def float(self) -> Self:
        return self.to(np.float32)
