"""A `FittedModel` as a model file, whose format is in docs/model-file.md."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from minigcn.graph.signature import InputSignature
from minigcn.io import model_file
from minigcn.io.atomic import FilePath, check_suffix
from minigcn.kernels import Array
from minigcn.model.fitted import FitReport, FittedModel
from minigcn.nn import Module
from minigcn.nn.init import use_placeholder_weights
from minigcn.planning import is_close
from minigcn.preprocessing.preprocessor import Preprocessor
from minigcn.preprocessing.scaling import FeatureScaler
from minigcn.randomness import use_seed
from minigcn.tasks.base import Task
from minigcn.tasks.known_labels import LabelCorrection
from minigcn.tasks.targets.regression import NO_LIMIT
from minigcn.training import custom
from minigcn.training.options import Settings, check_options
from minigcn.training.specs import get_spec

Header = dict[str, Any]

_CUSTOM_NETWORK_ADVICE = (
    "Pass as model= the network that was fitted, with the same arguments. Any array that it draws "
    "at random is saved only if it is a Parameter or a Buffer."
)


def build_header(model: FittedModel) -> Header:
    """The keys that an .npz and an ONNX file share."""
    if model.network is None:
        raise ValueError("A model loaded from ONNX can only predict. Load its .npz file.")
    return {
        "format_version": model_file.FORMAT_VERSION,
        "estimator": model.task.estimator_name,
        **model.signature.to_json(),
        **model.task.to_json(),
        "custom_network": callable(model.settings["model"]),
        "options": _encode_options(model.options),
        "settings": _encode_options(model.settings),
        "best_epoch": model.best_epoch,
        "hops": model.hops,
        **({"label_correction": model.correction.to_json()} if model.correction else {}),
    }


def write_model(model: FittedModel, path: FilePath) -> None:
    if str(path).lower().endswith(".onnx"):
        raise ValueError(f"save writes an .npz file. For {path}, use to_onnx.")
    check_suffix(path, ".npz")
    header, report = build_header(model), model.report
    assert report is not None
    header |= {"history": report.history, "leaderboard": report.leaderboard, "notes": report.notes}
    groups = {
        "weights": model.network.state_dict(),
        "direct_path": model.direct_path.state_dict() if model.direct_path else {},
        "scaling": model.preprocessor.node_scaler.arrays,
        "edge_scaling": model.preprocessor.edge_scaler.arrays,
        "examples": {name: a.view(np.int64) for name, a in (report.example_hashes or {}).items()},
    }
    arrays = {f"{prefix}/{name}": a for prefix in groups for name, a in groups[prefix].items()}
    if header["custom_network"]:
        arrays["fingerprint"] = _compute_fingerprint(model)
    model_file.write_model(path, header, arrays)


def read_model(
    path: FilePath,
    device: str,
    network_class: Callable[..., Module] | None,
    get_task_class: Callable[[str], type[Task]],
) -> FittedModel:
    """`device` is for an ONNX file. `get_task_class` takes the header's "estimator"."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device is {device!r}, but must be 'cpu' or 'cuda'.")
    is_onnx = Path(path).suffix.lower() == ".onnx"
    with model_file.wrap_load_errors(path):
        if is_onnx:
            from minigcn.model.onnx_backend import OnnxBackend

            backend = OnnxBackend(Path(path).read_bytes(), device)
            header = backend.header
        else:
            header, arrays = model_file.read_model(path)
        version = int(header["format_version"])
    model_file.check_version(path, version)
    needs_class = header.get("custom_network", False) and not is_onnx
    if needs_class and not callable(network_class):
        raise ValueError(
            f"{path} holds the weights of a custom network, and never its code. Open it in "
            "Python with minigcn.load(path, model=YourNetwork), or export it to ONNX there."
        )
    if network_class is not None and not needs_class:
        raise ValueError(f"{path} needs no custom network. Leave out model=.")
    with model_file.wrap_load_errors(path, *[_CUSTOM_NETWORK_ADVICE] if network_class else []):
        # Version 4 needs no migration, since every key that version 5 adds is optional.
        migrations = _migrate_version_1, _migrate_version_2, _migrate_version_3
        for migrate in migrations[max(version, 1) - 1 :]:
            header = migrate(header)
        task = get_task_class(header["estimator"]).from_json(header)
        model = _decode_header(header, task, {"model": network_class} if network_class else {})
        if is_onnx:
            return replace(model, backend=backend)
        parts = ["train", "val"] * ("examples/train" in arrays)
        parts += ["labels"] * ("examples/labels" in arrays)
        hashes = {part: arrays[f"examples/{part}"].view(np.uint64) for part in parts}
        report = FitReport(
            header["history"], header["leaderboard"], header.get("notes", []), hashes
        )
        return _restore_arrays(replace(model, report=report), arrays)


def _migrate_version_1(header: Header) -> Header:
    """Add neutral values for calibration, thresholds, logarithms and the weight unit."""
    width = len(header.get("target_mean", ()))
    neutral = {"is_logged": 0, "offset": 0, "factor": 1, "floor": -NO_LIMIT}
    return {
        **header,
        **dict.fromkeys(["logit_scale", "logit_shift", "thresholds"]),
        **{f"target_{name}": [value] * width for name, value in neutral.items()},
        "is_rare": [False] * len(header.get("class_names", ())),
        "weight_unit": 1.0,
        "usual_ranges": [],
    }


def _migrate_version_2(header: Header) -> Header:
    """Add neutral values for edge features, edge and node types, and the link scorer."""
    plain = {"num_edge_features": 0, "edge_types": [], "both_directions": False, "node_types": []}
    return header | plain | {"link_scorer": None, "known_targets": None}


def _migrate_version_3(header: Header) -> Header:
    """Add neutral values for the keys of version 4."""
    header = header | {"time_filter": None, "uses_edge_time": False}
    is_scaled = header["weighted"] and header["settings"].get("scale_weights")
    header["median_weight"] = header["weight_unit"] if is_scaled else None
    header = header | {"link_types": None, "link_history": None}
    if scorer := header.get("link_scorer"):
        cold_weights = [scorer["rule" if is_cold else "weights"] for is_cold in scorer["cold"]]
        header["link_scorer"] = scorer | {"cold_weights": cold_weights}
    if header["encoding"] and _has_bytes_repr(header):
        header["encoding"] = header["encoding"] | {"bytes_repr": True}
    return header


def _has_bytes_repr(header: Header) -> bool:
    """Whether an id, a class, a type, a category or a token came from `repr` of a bytes cell."""
    keys = "node_ids", "class_names", "node_types", "edge_types"
    names = [name for key in keys for name in header.get(key) or ()]
    for column in (*header["encoding"]["columns"], *header["encoding"].get("edge_columns", ())):
        if column["kind"] == "text" and "b" in column["values"]:
            return True
        names += column.get("values", ())
    return any(re.search(r"""(^|[:/])b['"]""", str(name)) for name in names)


def _encode_options(options: Settings) -> Settings:
    """With a custom network by name, and a dict as pairs, since JSON keys are strings."""
    if callable(options["model"]):
        options = options | {"model": custom.get_name(options["model"])}
    if "members" in options:
        options = options | {"members": list(map(_encode_options, options["members"]))}
    return {k: list(v.items()) if isinstance(v, dict) else v for k, v in options.items()}


def _decode_options(stored: Settings) -> Settings:
    options = {name: model_file.convert_to_tuples(value) for name, value in dict(stored).items()}
    if isinstance(options.get("class_weight"), tuple):
        options["class_weight"] = dict(options["class_weight"])
    if "members" in options:
        options["members"] = list(map(_decode_options, options["members"]))
    return options


def _decode_header(header: Header, task: Any, overrides: Settings) -> FittedModel:
    """A model with no network and no scaling, which an ONNX file has inside it."""
    signature = InputSignature.from_json(header, model_file.convert_to_tuples)
    preprocessor = Preprocessor(signature, FeatureScaler("none"), FeatureScaler("none"))
    options = _decode_options(header["options"]) | overrides
    settings = _decode_options(header["settings"]) | overrides
    hops = None if header["hops"] is None else int(header["hops"])
    model = FittedModel(task, options, settings, preprocessor, None, header["best_epoch"], hops)
    if stored := header.get("label_correction"):  # only in a model of nodes, from version 5
        return replace(model, correction=LabelCorrection.from_json(stored, task.target.width))
    return model


def _restore_arrays(model: FittedModel[Any], arrays: dict[str, Array]) -> FittedModel:
    def select_group(prefix: str) -> dict[str, Array]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    for name, array in arrays.items():
        if array.dtype.kind not in "fi" or not np.isfinite(array).all():
            raise ValueError(f"{name} has values that are not finite numbers")
    task, settings, signature = model.task, model.settings, model.signature
    members = settings.get("members", [settings])
    if len(members) > len(arrays):
        raise ValueError(f"it declares {len(members)} networks, but has {len(arrays)} arrays")
    for member in settings, *members:
        check_options(member)
    width, edge_arrays = signature.num_features or 0, select_group("edge_scaling/")
    kind = settings["scaling"] if width else "none"
    node_scaler = FeatureScaler(
        kind, select_group("scaling/"), signature.indicator_count, signature.direct_column_counts
    )
    edge_scaler = FeatureScaler("columns" if edge_arrays else "none", edge_arrays)
    node_scaler.check_arrays(width, "scaling")
    edge_scaler.check_arrays(signature.num_edge_features, "edge_scaling")
    preprocessor = Preprocessor(signature, node_scaler, edge_scaler)

    spec, inputs = get_spec(settings["model"]), preprocessor.network_signature
    # Declared sizes allocate nothing before they are checked. Custom code may need real arrays.
    with use_seed(0) if spec.is_custom else use_placeholder_weights():
        networks = [task.build_model(get_spec(m["model"]), m, inputs) for m in members]
        network = task.build_ensemble(networks) if "members" in settings else networks[0]
    network.load_state_dict(select_group("weights/"))
    model = replace(model, preprocessor=preprocessor, network=network.eval())
    if state := select_group("direct_path/"):
        from minigcn.nn.direct_path import DirectPath  # a slow import

        with use_placeholder_weights():
            path = DirectPath(len(state["knots"]), len(state["weight"]), task.target.width)
        path.load_state_dict(state)
        model = replace(model, direct_path=path)
    if not spec.is_custom:
        return model
    if not is_close(_compute_fingerprint(model), arrays["fingerprint"]):  # shapes are not enough
        raise ValueError(f"{spec.name} gives other outputs with these weights")
    return model.with_hop_count()


def _compute_fingerprint(model: FittedModel) -> Array:
    encoder = model.task.get_encoder(model.network)
    return custom.compute_fingerprint(encoder, model.preprocessor.network_signature)
