"""The role and the encoder of each column. The JSON form is the `encoding` of a graph or model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from minigcn.columns.column import Array, Column
from minigcn.columns.encoders import (
    CategoryEncoder,
    ColumnEncoder,
    DateEncoder,
    RepeatsEncoder,
    decode_encoder,
)
from minigcn.columns.time_column import TimeColumn
from minigcn.errors import Message

TableName = Literal["node", "edge", "graph"]
TARGET_PREFIX = "target."  # of the columns of the targets' table, in a two-sided graph
# The last graph features of every saved model of molecules.
DESCRIPTORS = {  # each feature's name, and RDKit's
    "molecular_weight": "MolWt",
    "logp": "MolLogP",
    "polar_surface": "TPSA",
    "donors": "NumHDonors",
    "acceptors": "NumHAcceptors",
    "rotatable_bonds": "NumRotatableBonds",
    "rings": "RingCount",
    "aromatic_rings": "NumAromaticRings",
    "sp3_share": "FractionCSP3",
    "heavy_atoms": "HeavyAtomCount",
    "refractivity": "MolMR",
}
MORGAN_COLUMN = "rdkit.morgan"  # the last column of an atom, with a bit index for each radius
MORGAN_RADIUS, MORGAN_BIT_COUNT = 2, 1024
_NO_ENCODER = ColumnEncoder("")

# The roles of at most one column, whose name is stored under the role as a JSON key.
_TABLE_OF_ROLE: dict[str, TableName] = {
    **dict.fromkeys(["id", "target_id", "graph_column", "split", "groups", "node_type"], "node"),
    **dict.fromkeys(["source", "target", "weight", "edge_type"], "edge"),
    "smiles": "graph",
}
_NESTED_ROLES = "source", "target", "weight"  # under the key "edges"
_TYPE_ROLES = "node_type", "edge_type"
_DESCRIPTION_OF_ROLE = {
    **{"graph_id": "id", "graph_column": "graph", "mask": "split"},
    **{"sample_weight": "sample weight", "smiles": "molecule: atoms, bonds and descriptors"},
}
_RESERVED_INPUT_NAMES = {
    *("edge_index", "edge_weight", "batch", "pairs", "node_index", "degrees", "weighted_degrees"),
    *("label", "logits", "probabilities", "predictions", "embeddings"),
}


@dataclass(frozen=True)
class ColumnSpec:
    """How one column is used.

    role: "feature", "label" or a key of `_TABLE_OF_ROLE`. The roles "ignored", "graph_id", "mask",
        "sample_weight" and "time" are only reported to the user.
    encoder: for a feature, and a `CategoryEncoder` for a node or edge type.
    reason: why the column is ignored, unless the user asked for that.
    column_count: for a feature that is named by its position, the width of its table.
    """

    name: str
    role: str
    table: TableName = "node"
    encoder: ColumnEncoder = _NO_ENCODER
    reason: str = ""
    column_count: int | None = None

    @cached_property
    def input_name(self) -> str:
        return get_input_name(self.name, self.table)

    @property
    def type_encoder(self) -> CategoryEncoder:
        assert isinstance(self.encoder, CategoryEncoder)
        return self.encoder

    def parse(self, column: Column, decimal: str | None, row_times: Array | None) -> Any:
        """Return the values that the encoder transforms. A date's depend on `row_times`."""
        if isinstance(self.encoder, DateEncoder):
            return self.encoder.parse(column, row_times=row_times)
        return self.encoder.parse(column, decimal)

    def to_json(self) -> dict[str, Any]:
        """Return a feature's entry in the encoding."""
        entry = self.encoder.to_json() | ({"of": "graph"} if self.table == "graph" else {})
        return entry | ({"table_width": self.column_count} if self.column_count else {})

    def describe(self) -> str:
        """Return this column's entry in `Dataset.columns`."""
        if self.role in _TYPE_ROLES:
            return f"type, {self.encoder.width:,} of them"
        description: str = _DESCRIPTION_OF_ROLE.get(self.role, self.role)
        if self.encoder is not _NO_ENCODER:
            description = self.encoder.describe()
        elif self.reason:
            description = Message(t"{description}: {self.reason}")
        is_graph_feature = self.table == "graph" and self.role in ("feature", "ignored")
        return f"{description}, of the graph" if is_graph_feature else description


def _expose_attribute(key: str, default: Any = None) -> Any:
    return property(lambda schema: schema.attributes.get(key, default))


@dataclass(frozen=True)
class TableSchema:
    """The columns of all tables of one dataset.

    `attributes` has the other JSON entries, such as "two_sided", and None for each role that no
    column has. In `to_json`, the entries of `specs` take precedence.
    """

    specs: Sequence[ColumnSpec] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)

    # The options of `read_tables`, or None if a model's file does not record them.
    is_one_sided = _expose_attribute("one_sided")
    is_two_sided = _expose_attribute("two_sided")
    has_edge_labels = _expose_attribute("edge_labels", False)
    has_numeric_label = _expose_attribute("numeric_label")
    named_edge_inputs = _expose_attribute("edges_named")  # "edge_features" and "edge_types"
    molecule_split_method = _expose_attribute("draw", "scaffold")
    featurizer = _expose_attribute("featurizer")  # of molecules, from format version 5
    uses_bytes_repr = _expose_attribute("bytes_repr", False)  # as before format version 4
    has_database = property(lambda schema: "database" in schema.attributes)
    is_split_by_time = property(lambda schema: schema.attributes.get("draw") == "time")
    split_key = _expose_attribute("drawn", {})  # the seed and the checksum of a random split

    @classmethod
    def from_json(cls, encoding: Mapping[str, Any] | None) -> TableSchema:
        encoding = encoding or {}
        specs = [ColumnSpec(name, "label") for name in encoding.get("labels") or ()]
        for role, table in _TABLE_OF_ROLE.items():
            if name := (encoding.get("edges", {}) if role in _NESTED_ROLES else encoding).get(role):
                spellings = encoding.get(f"{role}_spellings")
                encoder = CategoryEncoder(name, (), spellings) if role in _TYPE_ROLES else None
                specs.append(ColumnSpec(name, role, table, encoder or _NO_ENCODER))
        for key, default_table in ("columns", "node"), ("edge_columns", "edge"):
            for data in encoding.get(key) or ():
                feature, table = decode_encoder(data), data.get("of", default_table)
                width = data.get("table_width")
                specs.append(ColumnSpec(feature.name, "feature", table, feature, "", width))
        return cls(specs, encoding)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> TableSchema:
        """Return the schema of a model's header, with only the features and types that it takes."""
        schema, specs = cls.from_json(metadata["encoding"]), []
        for spec in schema.specs:
            width_key = "num_edge_features" if spec.table == "edge" else "num_features"
            if metadata.get(width_key) if spec.role == "feature" else spec.role not in _TYPE_ROLES:
                specs.append(spec)
        for role in _TYPE_ROLES:
            if type_names := metadata.get(f"{role}s"):
                name = schema.get_name(role) or "type"
                spellings = schema.attributes.get(f"{role}_spellings")
                encoder = CategoryEncoder(name, type_names, spellings)
                specs.append(ColumnSpec(name, role, _TABLE_OF_ROLE[role], encoder))
        return replace(schema, specs=specs)

    def to_json(self) -> dict[str, Any]:
        encoding = dict(self.attributes)
        for spec in self.specs:
            if spec.role in _NESTED_ROLES:
                encoding["edges"] = encoding["edges"] | {spec.role: spec.name}
            elif spec.role in _TABLE_OF_ROLE:
                encoding[spec.role] = spec.name
            if spec.role in _TYPE_ROLES and spec.type_encoder.spellings is not None:
                encoding[f"{spec.role}_spellings"] = spec.type_encoder.spellings
        if "labels" in encoding:
            encoding["labels"] = self.label_names
        encoding["columns"] = [spec.to_json() for spec in self.get_features("graph", "node")]
        encoding["edge_columns"] = [spec.to_json() for spec in self.get_features("edge")]
        return encoding

    @property
    def label_names(self) -> list[str]:
        return [spec.name for spec in self.specs if spec.role == "label"]

    @property
    def direct_column_counts(self) -> tuple[int, int]:
        """How many columns at the start and at the end of `x` are only for the direct path."""
        if not self.featurizer or self.get_features("node")[-1].name != MORGAN_COLUMN:
            return 0, 0
        return len(self.featurizer["descriptors"]), MORGAN_RADIUS + 1

    @property
    def missing_labels(self) -> list[str]:
        return list(self.attributes.get("missing") or ())

    @cached_property
    def times(self) -> dict[str, TimeColumn]:
        """The time column of each table that has one: "node", "target", "edge" or "graph"."""
        entries = self.attributes.get("times", {})
        return {table: TimeColumn.from_json(entry) for table, entry in entries.items()}

    def get_needed_times(self, has_time_filter: Any) -> dict[str, TimeColumn]:
        """Return those of `times` that the messages or the features depend on."""
        aged = (s for s in self.specs if isinstance(s.encoder, DateEncoder) and s.encoder.uses_time)
        aged_tables = {spec.table == "edge" for spec in aged}
        times = self.times.items()
        return {t: time for t, time in times if has_time_filter or (t == "edge") in aged_tables}

    @property
    def weight_decimal_mark(self) -> str | None:
        return self.attributes.get("edges", {}).get("decimal")  # type: ignore[no-any-return]

    def get_spec(self, role: str) -> ColumnSpec | None:
        return next((spec for spec in self.specs if spec.role == role), None)

    def get_name(self, role: str) -> str | None:
        return spec.name if (spec := self.get_spec(role)) else None

    def get_features(self, *tables: TableName) -> list[ColumnSpec]:
        """Return the feature columns of `tables`. Those of "graph" and "node" make up `x`."""
        features = [spec for spec in self.specs if spec.role == "feature"]
        return [spec for table in tables for spec in features if spec.table == table]

    def get_user_graph_features(self) -> list[ColumnSpec]:
        """Return the features that are columns of the graphs table, and not from RDKit."""
        specs = self.get_features("graph")
        if not self.get_name("smiles"):
            return specs
        return specs[self.direct_column_counts[0] : -len(DESCRIPTORS)]

    def get_feature_slices(self, *tables: TableName) -> list[tuple[ColumnSpec, slice]]:
        """Return each feature column of `tables`, with its columns in the feature matrix."""
        slices, start = [], 0
        for spec in self.get_features(*tables):
            slices.append((spec, slice(start, start := start + spec.encoder.width)))
        return slices

    @cached_property
    def inputs(self) -> list[ColumnSpec]:
        """The columns that an exported file takes: the features, and then the types."""
        specs = self.get_features("graph", "node", "edge")
        specs += filter(None, map(self.get_spec, _TYPE_ROLES))
        return [spec for spec in specs if not isinstance(spec.encoder, RepeatsEncoder)]

    def parse(
        self,
        get_column: Callable[[ColumnSpec], Column],
        decimal: str | None = None,
        row_times: Mapping[str, Array] | None = None,
    ) -> dict[str, Array]:
        """Return the column inputs of an exported file, by name. Numbers are float64."""
        feed: dict[str, Array] = {}
        for spec in self.inputs:
            parsed = spec.parse(get_column(spec), decimal, (row_times or {}).get(spec.table))
            feed |= spec.encoder.to_feed(spec.input_name, parsed)
        return feed


def have_same_features(first: Mapping[str, Any], second: Mapping[str, Any], edges: bool) -> bool:
    """Whether two encodings give the same `x`, and with `edges` the same `edge_attr`.

    It compares the JSON, since each prediction calls it. The `unused` keys affect no feature.
    """

    def list_columns(encoding: Mapping[str, Any]) -> list[Any]:
        keys = ["columns", "edge_columns"] if edges else ["columns"]
        unused = {"spellings": None, "table_width": None}
        return [[data | unused for data in encoding.get(key) or ()] for key in keys]

    return list_columns(first) == list_columns(second)


def qualify_ids(graph_ids: list[str], node_ids: list[str]) -> list[str]:
    """Return GRAPH/ID for ids that are unique only within a graph. A blank id stays blank."""
    return [node and f"{graph}/{node}" for graph, node in zip(graph_ids, node_ids, strict=True)]


def get_input_name(column_name: str, table: str) -> str:
    """Return the name of a column's input in an exported file."""
    has_prefix = column_name.startswith(("node.", "edge.", "graph.", "minigcn."))
    is_free = table == "node" and not has_prefix and column_name not in _RESERVED_INPUT_NAMES
    return column_name if is_free else f"{table}.{column_name}"


def describe_columns(specs: Iterable[ColumnSpec]) -> dict[str, str]:
    """Return `Dataset.columns`."""
    return {"edge." * (spec.table == "edge") + spec.name: spec.describe() for spec in specs}
