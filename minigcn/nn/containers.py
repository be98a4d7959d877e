"""Modules that hold other modules or parameters. Their weights have names such as "0.weight"."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from functools import cache
from typing import Any, Self

from minigcn import ops
from minigcn.autograd import Parameter, Tensor
from minigcn.nn.module import Module


class _Container(Module):
    """Each member is an attribute."""

    member_class: type = Module

    def _get_members(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if isinstance(x, self.member_class)}

    def _check_member(self, member: Any) -> Any:
        if not isinstance(member, self.member_class):
            raise TypeError(
                f"{type(self).__name__} holds instances of {self.member_class.__name__}, but got "
                f"{member!r}. Wrap a tensor in Parameter, and use a function's module: nn.ReLU()."
            )
        return member

    def __len__(self) -> int:
        return len(self._get_members())


class ModuleList(_Container, MutableSequence[Any]):
    """A list of modules. A plain list works too."""

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._set_members(list(members))

    def _set_members(self, members: list[Any]) -> None:
        members = list(map(self._check_member, members))
        for name in self._get_members():
            delattr(self, name)
        vars(self).update({str(index): member for index, member in enumerate(members)})

    def __iter__(self) -> Iterator[Any]:
        return iter(self._get_members().values())

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        part = object.__new__(type(self))
        vars(part).update(list(self._get_members().items())[index], training=self.training)
        return part

    def __setitem__(self, index: Any, member: Any) -> None:
        setattr(self, list(self._get_members())[index], self._check_member(member))

    def __delitem__(self, index: Any) -> None:
        members = list(self)
        del members[index]
        self._set_members(members)

    def insert(self, index: int, member: Any) -> None:
        members = list(self)
        self._set_members([*members[:index], member, *members[index:]])

    def append(self, member: Any) -> Self:  # type: ignore[override]
        if hasattr(self, name := str(len(self))):  # a slice keeps its members' names
            self.insert(len(self), member)
        else:
            setattr(self, name, self._check_member(member))
        return self


class Sequential(ModuleList):
    """Applies its modules in order. Those whose `forward` takes a second argument get `adj`.

    It takes the modules, or a dict of them by name.
    """

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], dict):
            vars(self).update({name: self._check_member(m) for name, m in modules[0].items()})
        else:
            super().__init__(modules)

    def forward(self, x: Any, adj: Any = None) -> Tensor:
        for module in self:
            takes_adj = adj is not None and _takes_second_argument(module.__class__)
            x = module(x, adj) if takes_adj else module(x)
        return ops.as_tensor(x)


@cache
def _takes_second_argument(module_class: Any) -> bool:
    return len(inspect.signature(module_class.forward).parameters) > 2


class ModuleDict(_Container, MutableMapping[str, Any]):
    """A dict of modules. A plain dict works too."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def __init__(self, members: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        self.update(members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._get_members())

    def __getitem__(self, name: str) -> Any:
        return self._get_members()[name]

    def __setitem__(self, name: str, member: Any) -> None:
        if hasattr(type(self), name):
            raise KeyError(f"{name!r} is an attribute of {type(self).__name__}. Use another key.")
        setattr(self, name, self._check_member(member))

    def __delitem__(self, name: str) -> None:
        del vars(self)[name]


class ParameterList(ModuleList):
    member_class = Parameter


class ParameterDict(ModuleDict):
    member_class = Parameter
