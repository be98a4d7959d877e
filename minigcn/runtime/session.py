"""Opening an onnxruntime session, and running it on arrays."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from os import PathLike
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from minigcn.errors import InputError, Option
from minigcn.extras import import_optional

ort = import_optional("onnxruntime")

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
RECOMMENDER_KEY = "recommender"  # the prefix of the large entries that only `recommend` reads
NO_KNOWN_LABELS_MESSAGE = (
    t"This file has no input known_labels. Fit a model of nodes with this version, and export it "
    t"with {Option('known_labels', True)}."
)
_DTYPES = {"tensor(int64)": "i8", "tensor(float)": "f4", "tensor(double)": "f8"}


def open_session(
    model: bytes | str | PathLike[str], device: str = "cpu", options: Any = None
) -> Any:
    """Open a session on `device`, and raise where onnxruntime would silently fall back."""
    cuda_error = RuntimeError(
        "CUDA is not available to onnxruntime. It needs an NVIDIA GPU, CUDA and cuDNN, and the "
        'extra ".[onnx-gpu]" in place of ".[onnx]". Or use the device cpu.'
    )
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device is {device!r}, but must be 'cpu' or 'cuda'.")
    if device == "cuda" and CUDA not in ort.get_available_providers():
        raise cuda_error
    if device == "cuda":
        ort.preload_dlls()  # finds NVIDIA's libraries in pip packages
    options = options or ort.SessionOptions()
    options.log_severity_level = 4  # errors are raised, so do not also log them
    # TF32 keeps 10 mantissa bits, which would change the outputs by far more than 1e-4.
    providers = [(CUDA, {"use_tf32": "0"}), CPU] if device == "cuda" else [CPU]
    try:
        session = ort.InferenceSession(model, options, providers, enable_fallback=False)
    except Exception as error:  # onnxruntime's errors share no other base class
        raise ValueError(f"onnxruntime cannot open it: {error}") from error
    if device == "cuda" and CUDA not in session.get_providers():
        raise cuda_error
    return session


def cache_by_session[Value](compute: Callable[[Any], Value]) -> Callable[[Any], Value]:
    """Cache `compute(session)` until the session is collected. The value must not refer to it."""
    cache = WeakKeyDictionary[Any, Value]()

    def get_value(session: Any) -> Value:
        if (value := cache.get(session)) is None:
            value = cache[session] = compute(session)
        return value

    return get_value


def read_metadata(session: Any) -> dict[str, Any]:
    """Return the entries that hold JSON. Other tools add entries of plain text."""
    metadata = {}
    for key, text in session.get_modelmeta().custom_metadata_map.items():
        with suppress(json.JSONDecodeError):
            if not key.startswith(RECOMMENDER_KEY):
                metadata[key] = json.loads(text)
    return metadata


get_metadata = cache_by_session(read_metadata)


@cache_by_session
def _get_declared_inputs(session: Any) -> dict[str, tuple[str, list[Any]]]:
    """Return the dtype and the shape of each input. onnxruntime's attributes are slow to read."""
    arguments = *session.get_inputs(), *session.get_overridable_initializers()
    return {arg.name: (_DTYPES.get(arg.type, "O"), arg.shape) for arg in arguments}


def predict(model: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the outputs for an array of each input, by name. A classifier adds `labels`."""
    declared = _get_declared_inputs(model)
    if "known_labels" in inputs and "known_labels" not in declared:
        correction = get_metadata(model).get("label_correction")
        if not correction or any(correction["strength"]):
            raise InputError(NO_KNOWN_LABELS_MESSAGE)
        # At a strength of 0 they have no effect, and a refit must not break the caller.
        inputs = {name: values for name, values in inputs.items() if name != "known_labels"}
    if unused := inputs.keys() - declared:
        raise ValueError(f"The model does not use {min(unused)}. It takes {', '.join(declared)}.")
    inputs = {"degrees": [], "weighted_degrees": [], "known_labels": [], **inputs}
    feed = {name: _convert_input(inputs.get(name), name, *declared[name]) for name in declared}
    names = [output.name for output in model.get_outputs()]
    try:
        outputs = dict(zip(names, model.run(names, feed), strict=True))
    except Exception as error:
        failed_check = re.search(r"minigcn: (.*?) \(check", str(error))
        raise (ValueError(f"{failed_check[1]}.") if failed_check else error) from None
    if np.isnan(outputs[names[0]]).any():
        raise ValueError(f"The output {names[0]} is NaN. Check the inputs for invalid values.")
    if (metadata := get_metadata(model)).get("target") == "classes":
        thresholds = metadata.get("thresholds") or 1  # a rare class needs a lower probability
        class_indices = (outputs["probabilities"] / thresholds).argmax(axis=1)
        outputs["labels"] = [metadata["class_names"][index] for index in class_indices]
    return outputs


def _convert_input(values: Any, name: str, dtype: str, shape: list[Any]) -> Any:
    if values is None:
        raise ValueError(f"The model needs the input {name}, of shape {shape}.")
    if isinstance(values, np.ndarray) and values.dtype == dtype and values.size:
        return values
    array = np.asarray(values, "f8" if dtype == "i8" else dtype)
    if dtype == "i8" and np.count_nonzero(array != np.rint(array)):
        raise ValueError(f"{name} must hold integers.")
    if array.size == 0:
        array = array.reshape([size if isinstance(size, int) else 0 for size in shape])
    return array.astype(dtype, copy=False)
