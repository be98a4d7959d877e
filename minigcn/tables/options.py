"""The options of `read_tables`, completed from the signature of the fitted model `like`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

from minigcn.columns.column import normalize_column_name
from minigcn.columns.date_parsing import DATE_ORDERS
from minigcn.columns.encoders import MatrixEncoder
from minigcn.columns.schema import ColumnSpec, TableSchema
from minigcn.errors import InputError, Option, OptionName
from minigcn.graph.signature import InputSignature

Names = str | Iterable[str]
EDGE_PREFIX = "edge."  # in an option, it selects the edges' column of that name
OVERRIDE_OPTIONS = "ignore", "number", "category", "text"
_EDGE_LIST_OPTIONS = (
    *("source", "target", "weight", "edge_type", "edge_features", "node_type", "graph_column"),
    *("header", "directed", "one_sided", "two_sided", "drop_unknown_nodes"),
)


@dataclass
class TableOptions:
    """`read_tables` describes them."""

    label: Sequence[str] = ()
    numeric_label: bool | None = None
    split: str | None = None
    time: Any = None  # False, or a list of names after `__post_init__`
    date_order: str | None = None
    groups: str | None = None
    sample_weight: str | None = None
    id: str | None = None
    graph_column: str | None = None
    ignore: Sequence[str] = ()
    number: Sequence[str] = ()
    category: Sequence[str] = ()
    text: Sequence[str] = ()
    missing: Sequence[str] | None = None
    source: str | None = None
    target: str | None = None
    weight: str | bool | None = None  # True requires a column of weights
    edge_type: str | bool | None = None
    edge_features: Sequence[str] | None = None
    node_type: str | None = None
    graph_features: Sequence[str] = ()
    smiles: str | None = None
    skip_bad_smiles: bool = False
    header: bool | None = None
    directed: bool = False
    uses_declared_direction: bool = False  # whether the file of edges can set `directed`
    one_sided: bool = False
    two_sided: bool = False
    drop_unknown_nodes: bool = False
    encoding: str | None = None
    decimal: str | None = None
    random_state: int = 0
    like: InputSignature | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal is {self.decimal!r}, but must be '.' or ','.")
        if self.date_order not in (None, *DATE_ORDERS):
            option = OptionName("date_order")
            raise InputError(t"{option} is {self.date_order!r}, but must be in {DATE_ORDERS}.")
        if self.time is True:
            raise InputError(t"{OptionName('time')} is True, but must name a column, or be False.")
        self.time = False if self.time is False else _to_list(self.time)
        if isinstance(seed := self.random_state, Integral) and seed < 0:
            option = OptionName("random_state")
            raise InputError(t"{option} is {seed}, but must be an integer, 0 or more.")
        if self.one_sided and self.two_sided:
            one, two = Option("one_sided", True), Option("two_sided", True)
            raise InputError(t"{one} and {two} contradict each other. Pass only one.")
        for name in "label", "graph_features", *OVERRIDE_OPTIONS:
            setattr(self, name, _to_list(getattr(self, name)))
        if self.like is not None:
            self._inherit_from_model(self.like)
        for name in "missing", "edge_features":
            if getattr(self, name) is not None:
                setattr(self, name, _to_list(getattr(self, name)))

    def check_applicable(self) -> None:
        """Refuse an option that the tables cannot use. Call it once `smiles` is final."""
        if self.skip_bad_smiles and not self.smiles:
            option = Option("skip_bad_smiles", True)
            raise InputError(t"{option} is for molecules. Pass {Option('smiles')}, or omit it.")
        for name in _EDGE_LIST_OPTIONS if self.smiles else ():
            if getattr(self, name) or (name == "header" and self.header is not None):
                option = OptionName(name)
                raise InputError(
                    t"{option} is for edges and nodes, and not for molecules. Omit it."
                )
        features = set(map(normalize_column_name, self.graph_features))
        for name, kind in self.overrides.items() if self.smiles and not self.like else ():
            if kind != "ignore" and name not in features:
                raise InputError(
                    t"{OptionName(kind)} names {name!r}, which is not a feature. "
                    t"Name it in {Option('graph_features')} too, or omit it."
                )

    def _check_consistent_with_model(self, signature: InputSignature) -> None:
        fitted = self.fitted_schema
        has_types = signature.edge_types or fitted.get_name("edge_type")
        for name, is_consistent, description in (
            ("weight", signature.weighted, "unweighted edges"),
            ("edge_type", has_types, "edges with no types"),
            ("directed", signature.directed, "undirected edges"),
            ("two_sided", fitted.is_two_sided is not False, "a one-sided graph"),
            ("one_sided", not fitted.is_two_sided, "a two-sided graph"),
        ):
            if (value := getattr(self, name)) and not is_consistent:
                raise InputError(
                    t"The model was trained on {description}. Omit {Option(name, value)}."
                )

    def _inherit_from_model(self, signature: InputSignature) -> None:
        self._check_consistent_with_model(signature)
        if signature.weighted and self.weight is False:
            option = Option("weight", False)
            raise InputError(t"The model was trained on weighted edges. Omit {option}.")
        fitted, self.directed = self.fitted_schema, signature.directed
        self.weight = signature.weighted and (self.weight or True)
        self.missing = fitted.missing_labels if self.missing is None else self.missing
        label_of = {normalize_column_name(name): name for name in self.label}
        keys = list(map(normalize_column_name, fitted.label_names))
        if len(self.label) == len(keys) and label_of.keys() == set(keys):
            self.label = [label_of[key] for key in keys]  # in the order of the model's outputs
        self.smiles = self.smiles or fitted.get_name("smiles")
        if fitted.has_numeric_label is not None:
            self.numeric_label = fitted.has_numeric_label
        if fitted.is_two_sided is not None:
            self.two_sided = fitted.is_two_sided

    @cached_property
    def fitted_schema(self) -> TableSchema:
        """The schema of `like`, or an empty one. A model fitted on arrays takes one matrix."""
        if self.like is None:
            return TableSchema()
        if self.like.encoding or not (width := self.like.num_features):
            return self.like.schema
        matrix = MatrixEncoder("features", width)
        return TableSchema([ColumnSpec(matrix.name, "feature", "node", matrix)])

    @property
    def overrides(self) -> dict[str, str]:
        """A kind or "ignore" for each column that the user has named, by normalized name."""
        return {normalize_column_name(n): o for o in OVERRIDE_OPTIONS for n in getattr(self, o)}

    @property
    def edge_overrides(self) -> dict[str, str]:
        """`overrides` for the edges' columns, where `edge.NAME` takes precedence over `NAME`."""
        items = sorted(self.overrides.items(), key=lambda item: item[0].startswith(EDGE_PREFIX))
        return {name.removeprefix(EDGE_PREFIX): kind for name, kind in items}


def _to_list(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, () if names is None else names))
