"""The models that `model=` can name, and their default settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from minigcn import nn
from minigcn.graph.signature import InputSignature
from minigcn.training import custom
from minigcn.training.data_profile import DataProfile
from minigcn.training.options import Settings, is_auto

EDGE_INPUTS = "edge_features", "edge_types"


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """Everything that training needs to know about one model. Register it in `MODEL_SPECS`."""

    name: str
    network_class: Callable[..., nn.Module]
    extra_options: tuple[str, ...] = ()  # besides those that `option_names` adds
    defaults: Settings = field(default_factory=dict)
    graph_defaults: Settings = field(default_factory=dict)  # which override GraphTask's
    short_schedule: Settings = field(default_factory=dict)  # see NodeTask.uses_short_schedule
    suits_words: bool = False  # whether its short schedule applies to bags of words too
    edge_inputs: tuple[str, ...] = ()  # those of EDGE_INPUTS that the network uses
    weight_prior: float | None = None  # the default weight_decay times the number of labels
    seed_count: int = 1  # model="auto" averages this many runs, if its results vary by seed
    has_hidden_layers: bool = True
    has_bias: bool = True
    is_recommender: bool = False  # for links, it defaults to node vectors and the ranking loss
    memory_factor: int = 1  # the size of its activations, in units of nodes × hidden_dim
    edgeless_baseline: str = "mlp"  # the model of the same family that ignores the edges
    is_custom: bool = False

    @classmethod
    def from_callable(cls, model: Callable[..., nn.Module]) -> ModelSpec:
        return cls(custom.get_name(model), model, edge_inputs=EDGE_INPUTS, is_custom=True)

    @property
    def option_names(self) -> list[str]:
        """The options that the network is built from. A custom network takes none."""
        if self.is_custom:
            return []
        hidden = ["hidden_dim", "dropout", "num_layers"] * self.has_hidden_layers
        return [*["use_bias"] * self.has_bias, "input_dropout", *self.extra_options, *hidden]

    def build_network(
        self, settings: Settings, signature: InputSignature, out_features: int
    ) -> nn.Module:
        """A new network for inputs that match `signature`."""
        if self.is_custom:
            return custom.build_network(self.network_class, signature, out_features)
        # An option that is newer than a model file is not in its settings. So a network's default
        # for an option must be its behaviour from before it had that option.
        options = {name: settings[name] for name in self.option_names if name in settings}
        hidden = [options.pop("hidden_dim")] if self.has_hidden_layers else []
        options |= {name: signature.get_edge_sizes()[name] for name in self.edge_inputs}
        return self.network_class(signature.input_width, *hidden, out_features, **options)


COMMON_DEFAULTS: Settings = {
    "hidden_dim": 64,
    "num_layers": 2,
    "dropout": 0.5,
    "hops": 2,
    "alpha": 0.1,
    "theta": 0.5,
    "norm": "batch",
    "heads": 8,
    "lr": 0.01,
    "weight_averaging": 0.0,
    "max_epochs": 500,
    "patience": 50,
    "validation_share": 0.15,
    "batch_size": None,
    "num_neighbors": "auto",
}
_TABULAR: Settings = {
    "hidden_dim": 32,
    "num_layers": 4,
    "dropout": 0.3,
    "weight_decay": 0.0,
    "weight_averaging": 0.9,
    "patience": 40,
}
_SHORT_SCHEDULE: Settings = {"lr": 0.02, "weight_averaging": 0.8, "patience": 8}
_LONG_TRAINING: Settings = {"max_epochs": 1000, "patience": 100}
_RESIDUAL: dict[str, Any] = {
    "extra_options": ("norm",),
    "seed_count": 3,
    "edgeless_baseline": "resmlp",
}
_SPECS = [
    ModelSpec("gcn", nn.GCN),
    ModelSpec("mlp", nn.MLP),
    ModelSpec("sage", nn.SAGE),
    ModelSpec("cheb", nn.ChebNet, ("hops",)),
    ModelSpec("sgc", nn.SGC, ("hops",), {"lr": 0.05}, has_hidden_layers=False),
    ModelSpec("appnp", nn.APPNP, ("hops", "alpha"), _LONG_TRAINING | {"hops": 10}),
    ModelSpec("gcnii", nn.GCNII, ("alpha", "theta"), _LONG_TRAINING | {"num_layers": 16}),
    ModelSpec(
        "resgcn",
        nn.ResGCN,
        ("norm",),
        _LONG_TRAINING | {"num_layers": 4, "dropout": 0.2, "weight_decay": 1.5e-4, "patience": 200},
    ),
    ModelSpec(
        "ressage", nn.ResSAGE, defaults=_TABULAR, short_schedule=_SHORT_SCHEDULE, **_RESIDUAL
    ),
    ModelSpec(
        "resmlp",
        nn.ResMLP,
        defaults=_TABULAR
        | {"hidden_dim": 64, "num_layers": 2, "norm": "layer", "dropout": 0.4, "lr": 0.005},
        short_schedule=_SHORT_SCHEDULE | {"hidden_dim": 32, "dropout": 0.3},
        **_RESIDUAL,
    ),
    ModelSpec(
        "wordsage",
        nn.WordSAGE,
        defaults=_TABULAR | {"num_layers": 3},
        short_schedule=_SHORT_SCHEDULE | {"patience": 12},
        suits_words=True,
        **_RESIDUAL,
    ),
    ModelSpec("structure", nn.StructureNet, defaults=_TABULAR | {"num_layers": 2}, **_RESIDUAL),
    ModelSpec(
        "lightgcn",
        nn.LightGCN,
        ("hops",),
        {"hops": 3, "lr": 0.05},
        has_hidden_layers=False,
        has_bias=False,
        is_recommender=True,
    ),
    ModelSpec(
        "gat", nn.GAT, ("heads",), _LONG_TRAINING | {"dropout": 0.6}, edge_inputs=EDGE_INPUTS
    ),
    ModelSpec(
        "gine",
        nn.GINE,
        defaults=_TABULAR | {"num_layers": 2},
        graph_defaults={
            "pooling": "both",
            "hidden_dim": 64,
            "num_layers": 3,
            "norm": "layer",
            "dropout": 0.1,
            "feature_dropout": 0.1,
            "weight_decay": 1e-3,
            "weight_averaging": 0.98,
            "lr": 0.002,
            "patience": 30,
        },
        edge_inputs=EDGE_INPUTS,
        memory_factor=4,  # it has a row for each edge
        **_RESIDUAL,
    ),
    ModelSpec(
        "rgcn",
        nn.RGCN,
        defaults={"hidden_dim": 32, "num_layers": 3},
        edge_inputs=("edge_types",),
        weight_prior=4,
        seed_count=3,
    ),
    ModelSpec(
        "resrgcn",
        nn.ResRGCN,
        defaults=_TABULAR | {"num_layers": 1},
        edge_inputs=("edge_types",),
        **_RESIDUAL,
    ),
]
MODEL_SPECS = {spec.name: spec for spec in _SPECS}


def get_spec(model: Any) -> ModelSpec:
    """The spec for a value of the option `model` other than "auto"."""
    if isinstance(model, nn.Module):
        raise ValueError(
            f"model is an instance. Pass its class, model={type(model).__name__}, or a function of "
            "in_features and out_features, so that each fit starts from new weights."
        )
    if callable(model):
        return ModelSpec.from_callable(model)
    if not isinstance(model, str) or model not in MODEL_SPECS:
        names = ", ".join(["auto", *MODEL_SPECS])
        raise ValueError(f"model is {model!r}, but must be one of {names}, or a class of your own.")
    return MODEL_SPECS[model]


def resolve_settings(options: Settings, profile: DataProfile, task_defaults: Settings) -> Settings:
    """`options` with a value for each "auto". Task defaults override model and data defaults.

    A task's "input_dropout" is skipped for measurements. Its "feature_dropout" always applies.
    """
    spec, task_defaults = get_spec(options["model"]), dict(task_defaults)
    word_dropout = task_defaults.pop("input_dropout", 0.5)
    if "feature_dropout" in task_defaults:
        task_defaults["input_dropout"] = task_defaults.pop("feature_dropout")
    # A prior on the weights matters less with more labels. Bags of words have many weak features,
    # so they need a stronger one. Without features, a node's vector is its only input.
    prior_factor = {"words": 1, "measurements": 1 / 20, "none": 0}[profile.feature_kind]
    data_defaults = {
        "weight_decay": min(5e-3, 0.6 / profile.example_count) * prior_factor,
        # One word of many can be dropped, but not one of a few measurements.
        "input_dropout": 0.0 if profile.feature_kind == "measurements" else word_dropout,
    }
    if spec.weight_prior:
        data_defaults["weight_decay"] = min(5e-3, spec.weight_prior / profile.example_count)
    explicit = {name: value for name, value in options.items() if not is_auto(value)}
    settings = COMMON_DEFAULTS | data_defaults | spec.defaults | task_defaults | explicit
    return {"inner_weight_decay": settings["weight_decay"]} | settings
