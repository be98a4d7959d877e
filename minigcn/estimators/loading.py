"""Loading a saved or exported estimator."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

from minigcn.estimators import ESTIMATORS
from minigcn.io.atomic import FilePath
from minigcn.io.model_file import wrap_load_errors
from minigcn.model.serialization import read_model
from minigcn.nn import Module


def load(path: FilePath, device: str = "cpu", model: Callable[..., Module] | None = None) -> Any:
    """The estimator in a file from `save` or, if its name ends in .onnx, from `to_onnx`.

    It predicts on the `device` "cpu" or "cuda". An ONNX file runs in onnxruntime, and so does an
    .npz on "cuda". An .npz of a network of your own holds its weights and no code, so pass the
    `model` that it was fitted with.
    """
    fitted = read_model(path, device, model, lambda name: _import_estimator(name).task_class)
    if device == "cuda" and fitted.network is not None:
        from minigcn.model.cuda import CudaBackend

        fitted = replace(fitted, backend=CudaBackend())
    with wrap_load_errors(path):
        return _import_estimator(fitted.task.estimator_name).from_fitted(fitted)


def _import_estimator(name: str) -> Any:
    module, _ = ESTIMATORS[name]
    return getattr(import_module(f"minigcn.estimators.{module}"), name)
