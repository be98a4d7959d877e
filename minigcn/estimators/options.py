"""The options that all estimators take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from minigcn.nn import Module

Auto = Literal["auto"]
Model = str | Callable[[int, int], Module]  # a name, or a factory that takes the two widths


@dataclass(kw_only=True, eq=False, repr=False)
class Options:
    """An option left at "auto" takes the value that suits the model, the task and the data.

    The text under each option is its one description: `help`, the command line and
    docs/options.md all show it.
    """

    model: Model = "auto"
    """The network to train, by its name or as a class of your own. With "auto" it tries the
    networks that suit the data, and keeps the best one or the mean of a few."""
    hidden_dim: int | Auto = "auto"
    """The width of the hidden layers. For links and embeddings it is also the length of each node's
    vector, and it is then 128, or 512 for an embedder that has features."""
    num_layers: int | Auto = "auto"
    """The number of layers. In most networks, each layer adds one hop."""
    use_bias: bool = True
    """Whether the layers add a learned constant."""
    hops: int | Auto = "auto"
    """The number of propagation steps in sgc, appnp and lightgcn, and in each layer of cheb."""
    alpha: float | Literal["learned"] | Auto = "auto"
    """For appnp and gcnii, the weight of a node's initial vector in each propagation step.
    With "learned", appnp starts from 0.1 and learns a weight for each hop. "auto" selects that for
    model="appnp" on nodes with 500 or more training labels."""
    theta: float | Auto = "auto"
    """For gcnii, the strength of each layer's weight matrix. The paper calls it lambda."""
    norm: Literal["batch", "layer"] | Auto = "auto"
    """For the residual networks, whether to standardise each column ("batch") or each row
    ("layer") between the layers."""
    heads: int | Auto = "auto"
    """For gat, the number of attention heads. They share the width of the layer."""
    both_directions: bool = False
    """Whether messages run both ways along the edges of a directed graph. The networks gat, gine,
    rgcn and resrgcn then learn separate weights for each way."""
    node_vectors: bool | Auto = "auto"
    """Whether each node learns a vector of its own beside its features. With "auto", the nodes of a
    type that has no features do, and so do all nodes if lightgcn predicts links. In a graph with no
    features at all, every node learns one."""
    dropout: float | Auto = "auto"
    """The fraction of the hidden values that is dropped in each training step. For whole graphs it
    applies to the pooled vector."""
    input_dropout: float | Auto = "auto"
    """The fraction of the features that is dropped in each training step. For labels on nodes it
    is 0 by default if the features are measurements, and 0.5 otherwise."""
    scaling: Literal["columns", "rows", "none"] = "columns"
    """How the features are scaled. "columns" scales each one in a way that suits it,
    "rows" makes each node's features sum to 1, and "none" leaves them as they are."""
    scale_weights: bool = True
    """Whether edge weights are divided by their median, so that their unit does not matter."""
    lr: float | Auto = "auto"
    """The learning rate of Adam. It is also that of Muon, which updates the hidden matrices on the
    short schedule, and those of gine for 300 or more whole graphs with edge features or types."""
    weight_decay: float | Auto = "auto"
    """The L2 penalty on the weights. By default it falls as the labels grow in number. For gcn with
    words as features it is 0.6 divided by the number of training labels, and never above 0.005, so
    1,000 labels give 0.0006. With measurements it is a twentieth of that, and with no features it
    is 0. With the ranking loss for links, it is AdamW's decoupled decay, and 0.2 by default."""
    inner_weight_decay: float | Auto = "auto"
    """The L2 penalty on the layers after the first, or for gcnii on its convolutions. By default it
    equals weight_decay."""
    weight_averaging: float | Auto = "auto"
    """If it is above 0, the model is a moving average of the weights of training. The value is
    the decay of that average at each step."""
    max_epochs: int | Auto = "auto"
    """The maximum number of passes through the training data."""
    patience: int | Auto | None = "auto"
    """How many epochs may pass without a lower validation loss. With None, every epoch runs."""
    stopping: Literal["best", "recent_mean"] = "best"
    """The rule "best" keeps the epoch with the lowest validation loss. "recent_mean" is that of
    Kipf and Welling: it stops once that loss is above its recent mean, and keeps the last epoch."""
    validation_share: float | Auto = "auto"
    """The fraction of the labels that is held out for validation, if you name none. For links it
    is a fraction of the edges, and 0.05 by default. With 0, the last epoch is kept."""
    batch_size: int | Auto | None = "auto"
    """How many nodes, edges or graphs each training step learns from. By default it is all nodes or
    edges, or 64 graphs. Set it if a graph is too large for the memory."""
    num_neighbors: int | Sequence[int] | Auto | None = "auto"
    """How many neighbours each node of a mini-batch samples at each hop. By default it is 15 and
    then 10, or for a deeper network 10, 5, 3 and then none. The last number holds for all further
    hops. None takes every neighbour."""
    warm_start: bool = False
    """Whether `fit` continues from the fitted model, with its weights, scaling, classes and node
    vectors. It then validates only on rows that the model has not been trained on."""
    time_budget: float | None = None
    """The number of seconds after which no new epoch starts."""
    random_state: int | None = None
    """The seed. With the same one, the same data gives the same model."""
    n_jobs: int | None = None
    """The maximum number of threads, by default one for each core. Results do not depend on it."""
    verbose: bool = False
    """Whether to show the progress of long work, and the scores of the networks that were tried."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(self)}

    def set_params(self, **params: Any) -> Self:
        options = self.get_params()
        if unknown := params.keys() - options:
            raise ValueError(f"{min(unknown)} is not an option. Use: {', '.join(options)}.")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        values = self.get_params()
        changed = [option.name for option in fields(self) if values[option.name] != option.default]
        return f"{type(self).__name__}({', '.join(f'{k}={values[k]!r}' for k in changed)})"
