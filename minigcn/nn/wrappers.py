"""The functions of `nn.functional` as modules, with PyTorch's names and arguments."""

import inspect
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, ClassVar

from minigcn import functions, ops
from minigcn.autograd import Buffer, Parameter, Tensor
from minigcn.nn import functional
from minigcn.nn.module import Module


class FunctionModule(Module):
    """Calls `function`. Its arguments after the first `input_count` become attributes."""

    function: ClassVar[Callable[..., Tensor]]
    input_count: ClassVar[int]

    def __init_subclass__(cls, function: Any = None, input_count: int = 1) -> None:
        if function:
            cls.function, cls.input_count = staticmethod(function), input_count
            cls.__doc__ = cls.__doc__ or function.__doc__

    def __init__(self, *args: Any, **options: Any) -> None:
        inputs = [None] * self.input_count
        signature = inspect.signature(type(self).function)
        for name, value in zip_longest(list(signature.parameters)[self.input_count :], args):
            is_weight = name in ("weight", "pos_weight")
            if isinstance(value, Tensor) and (not is_weight or value.ndim > 1):
                raise TypeError(
                    f"{type(self).__name__}(...) takes options, but got a tensor of shape "
                    f"{value.shape}. Create the module, then call it: {type(self).__name__}()(...)."
                )
        bound = signature.bind(*inputs, *args, **options)
        bound.apply_defaults()
        self._option_names = list(bound.arguments)[self.input_count :]
        for name in self._option_names:
            value = bound.arguments[name]
            setattr(self, name, Buffer(value) if isinstance(value, Tensor) else value)

    def forward(self, *inputs: Any) -> Tensor:
        options = {name: getattr(self, name) for name in self._option_names}
        return type(self).function(*inputs, **options)


class Identity(Module):
    def __init__(self, *args: Any, **options: Any) -> None:
        """It takes any arguments, so that it can replace another layer."""

    def forward(self, x: Any) -> Tensor:
        return ops.as_tensor(x)


class Dropout(Module):
    """Zeroes a random fraction `p` of the elements in training mode, and scales up the others."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"The dropout rate p is {p}, but must be from 0 to 1.")
        self.p, self.inplace = p, inplace

    def forward(self, x: Any) -> Tensor:
        return functional.dropout(x, self.p, self.training, self.inplace)


class Flatten(Module):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(self.start_dim, self.end_dim)


class Embedding(Module):
    """A table with a learned row for each index, which starts from a standard normal."""

    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.weight = Parameter(functions.randn(num_embeddings, embedding_dim))

    def forward(self, indices: Any) -> Tensor:
        return functional.embedding(indices, self.weight)


# fmt: off
class ReLU(FunctionModule, function=functional.relu): ...
class LeakyReLU(FunctionModule, function=functional.leaky_relu): ...
class ELU(FunctionModule, function=functional.elu): ...
class GELU(FunctionModule, function=functional.gelu): ...
class SiLU(FunctionModule, function=functional.silu): ...
class Sigmoid(FunctionModule, function=functional.sigmoid): ...
class Tanh(FunctionModule, function=functional.tanh): ...
class Softplus(FunctionModule, function=functional.softplus): ...
class LogSigmoid(FunctionModule, function=functional.logsigmoid): ...
class Softmax(FunctionModule, function=functional.softmax): ...
class LogSoftmax(FunctionModule, function=functional.log_softmax): ...

class MSELoss(FunctionModule, function=functional.mse_loss, input_count=2): ...
class L1Loss(FunctionModule, function=functional.l1_loss, input_count=2): ...
class HuberLoss(FunctionModule, function=functional.huber_loss, input_count=2): ...
class SmoothL1Loss(FunctionModule, function=functional.smooth_l1_loss, input_count=2): ...
class NLLLoss(FunctionModule, function=functional.nll_loss, input_count=2): ...
class CrossEntropyLoss(FunctionModule, function=functional.cross_entropy, input_count=2): ...
class KLDivLoss(FunctionModule, function=functional.kl_div, input_count=2): ...
class BCELoss(FunctionModule, function=functional.binary_cross_entropy, input_count=2): ...
class BCEWithLogitsLoss(
    FunctionModule, function=functional.binary_cross_entropy_with_logits, input_count=2
): ...
# fmt: on
