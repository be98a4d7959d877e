"""Importing optional dependencies, with an error that names the extra to install."""

import importlib
import os
from typing import Any

_EXTRAS = {
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "matplotlib": "plot",
    "pandas": "pandas",
    "pyarrow": "pandas",
    "networkx": "networkx",
    "rdkit": "chem",
    "starlette": "serve",
    "uvicorn": "serve",
    "distributed": "dask",
}
_ONNX_REQUIREMENTS = (
    "onnxruntime has wheels for Python 3.14 and not for 3.15. For CUDA, install the extra "
    "onnx-gpu instead of onnx. "
)


def import_optional(module: str) -> Any:
    package = module.partition(".")[0]
    if package == "onnxruntime":  # the official wheels send telemetry unless this is set first
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        extra = _EXTRAS[package]
        raise ModuleNotFoundError(
            f"The package {package} is required. {_ONNX_REQUIREMENTS if extra == 'onnx' else ''}"
            f'In the minigcn checkout, run: pip install ".[{extra}]"'
        ) from None
