"""What can be checked about CUDA on any machine, and then what needs a GPU."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import make_random_case
from numpy.testing import assert_allclose
from tasks import TASKS

import minigcn
from benchmarks.workloads import generate_workload
from minigcn.cli import main
from minigcn.onnx import cuda_limits, runtime
from minigcn.onnx.pruning import prune_graph, walk_nodes
from minigcn.runtime.session import CPU, CUDA, ort
from minigcn.training.specs import MODEL_SPECS

EXAMPLES = Path(__file__).parents[1] / "examples" / "data"
HAS_CUDA = CUDA in ort.get_available_providers()

# The types that the CUDA provider takes at opset 17, among those that an export can use. They are
# from onnxruntime's docs/OperatorKernels.md at commit 008eeb96a1e2e8d5c23519a81a837f52b54d384b.
KERNELS = {
    "float double int64 int32 bool": "Cast Compress Concat ConcatFromSequence "
    "ConstantOfShape Equal Gather "
    "GatherElements Identity If Loop Reshape ScatterElements SequenceAt SequenceEmpty "
    "SequenceInsert "
    "SequenceLength Shape Slice Squeeze Transpose Unsqueeze",
    "float double int64 int32": "Abs Add CumSum Div Greater GreaterOrEqual Less LessOrEqual "
    "Max Min Mod Mul "
    "Range Where Expand ReduceMax ReduceMin ReduceSum Sub TopK",
    "float double": "LayerNormalization LeakyRelu MatMul Pow Reciprocal Relu Sigmoid Softmax "
    "Sqrt Tanh",
    "float double int64": "Clip",
    "float": "Elu Exp Log Neg",  # from the provider's source, cuda_execution_provider.cc
    "bool": "And Not Or",
}
TYPES_OF = {name: set(types.split()) for types, names in KERNELS.items() for name in names.split()}
TYPED_BY_OUTPUT = {"ConstantOfShape", "SequenceEmpty", "If", "Loop"}


def list_cpu_operators(model):
    """Return the operators that onnxruntime assigns to the CPU when it runs `model` on CUDA."""
    options = ort.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = runtime.open_session(model, "cuda", options)
    parts = session.get_provider_graph_assignment_info()
    return [node.op_type for part in parts if part.ep_name == CPU for node in part.get_nodes()]


def iterate_typed_nodes(graph, outer):
    """Each node, nested ones too, with the types that its kernel must take."""
    types = outer | {tensor.name: tensor.data_type for tensor in graph.initializer}
    for value in [*graph.input, *graph.value_info, *graph.output]:
        tensor = (
            value.type.sequence_type.elem_type
            if value.type.HasField("sequence_type")
            else value.type
        )
        types[value.name] = tensor.tensor_type.elem_type
    for node in graph.node:
        names = (
            node.output
            if node.op_type in TYPED_BY_OUTPUT
            else [node.input[node.op_type == "Where"], *node.output[: node.op_type == "Cast"]]
        )
        yield node, {onnx.TensorProto.DataType.Name(types[name]).lower() for name in names}
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from iterate_typed_nodes(attribute.g, types)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Every task and model, with the graph's flags and the options in rotation."""
    directory, exported = tmp_path_factory.mktemp("exports"), []
    for index, (task, name) in enumerate(
        (task, name) for name in MODEL_SPECS for task in TASKS.values()
    ):
        flags = {
            flag: bool(index >> bit & 1)
            for bit, flag in enumerate(["sparse", "weighted", "directed"])
        }
        data = task.generate_data(
            150, featureless=index % 11 == 0, has_attributes=index % 2 == 0, **flags
        )
        options = {
            "scaling": ["columns", "rows"][index % 3 == 0],
            "norm": ["batch", "layer"][index % 2],
        }
        options |= {"pooling": ["sum", "mean", "max"][index % 3]} if task.is_graph_level else {}
        model = task.fit(data, model=name, max_epochs=1, **options)
        model.to_onnx(
            path := directory / f"{index}.onnx",
            data if index % 5 == 0 and not task.is_graph_level else None,
            portable=index % 3 == 2,
        )
        exported.append((task, model, data, path))
    return exported


def test_no_export_uses_scatter_nd(exports):
    """With reduction="add", it races on repeated indices on the CPU."""
    graphs = [onnx.load(path).graph for *_, path in exports]
    operators = {node.op_type for graph in graphs for node in walk_nodes(graph.node)}
    assert "ScatterND" not in operators
    assert {"Loop", "SequenceInsert", "TopK", "ScatterElements", "LayerNormalization"} <= operators


def test_every_operator_and_type_has_a_cuda_kernel(exports):
    for *_, path in exports:
        graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
        # As in a CUDA session, which never computes the label.
        prune_graph(graph, [y.name for y in graph.output if not y.name.startswith("label")])
        for node, types in iterate_typed_nodes(graph, {}):
            assert node.domain == ""
            assert types <= TYPES_OF.get(node.op_type, set()), node
            # CUDA's ScatterElements adds integers as if they were floats.
            if any(attribute.name == "reduction" for attribute in node.attribute):
                assert types <= {"float", "double"}


@pytest.mark.parametrize(("fixed", "max_node_count"), [(True, 80), (False, 200)])
def test_portable_gcn_stays_within_node_count(fixed, max_node_count, tmp_path):
    """On a small graph, the time on a GPU is that of the kernel launches."""
    workload = generate_workload("", 3000, 15_000, 128, 40)
    graph = workload.graph()
    model = minigcn.NodeClassifier(model="gcn", max_epochs=1).fit(graph, workload.y)
    model.to_onnx(tmp_path / "m.onnx", graph if fixed else None, portable=True)
    assert len(onnx.load(tmp_path / "m.onnx").graph.node) <= max_node_count


@pytest.fixture(params=["emulated", "real"])
def cuda_models(request, monkeypatch):
    """The ModelProto of each session that is opened on CUDA. "emulated" runs those on the CPU."""
    if request.param == "real" and not HAS_CUDA:
        pytest.skip("needs onnxruntime with CUDA")
    opened, open_session = [], runtime.open_session

    def record_session(model, device="cpu", options=None):
        if device == "cuda":
            opened.append(onnx.load_from_string(model))
        return open_session(model, device if request.param == "real" else "cpu", options)

    monkeypatch.setattr(runtime, "open_session", record_session)
    return opened


def test_npz_on_cuda_equals_numpy_for_every_task_and_model(exports, cuda_models, tmp_path):
    for task, model, data, _ in exports[::2]:
        model.save(tmp_path / "m.npz")
        actual = task.compute_predictions(minigcn.load(tmp_path / "m.npz", "cuda"), data)
        assert_allclose(actual, task.compute_predictions(model, data), rtol=1e-4, atol=1e-4)
    operators = {node.op_type for proto in cuda_models for node in proto.graph.node}
    assert "MatMul" in operators
    assert operators.isdisjoint({"Loop", "If"})


def test_npz_with_large_offsets_runs_on_cuda(cuda_models, tmp_path):
    rng = np.random.default_rng(0)
    x, edge_attr = 2e12 + rng.integers(100, size=(2, 40, 1))
    graph = minigcn.Graph(x, rng.integers(40, size=(2, 40)), directed=True, edge_attr=edge_attr)
    model = minigcn.NodeRegressor(model="gine", hidden_dim=8, max_epochs=3).fit(graph, x[:, 0])
    model.save(tmp_path / "m.npz")
    actual = minigcn.load(tmp_path / "m.npz", "cuda").predict(graph)
    assert_allclose(actual - 2e12, model.predict(graph) - 2e12, atol=0.01)
    assert cuda_models


@pytest.mark.parametrize("suffix", ["npz", "onnx"])
def test_cuda_binds_and_computes_only_the_requested_output(
    suffix, cuda_models, monkeypatch, tmp_path
):
    graph = make_random_case(200, 600).graph
    model = TASKS["node classes"].fit(graph)
    model.save(tmp_path / "m.npz")
    model.to_onnx(tmp_path / "m.onnx", portable=True)
    on_cuda = minigcn.load(tmp_path / f"m.{suffix}", "cuda")
    assert [len(proto.graph.node) for proto in cuda_models] == [2]  # the availability check
    cuda_models.clear()
    bound_runs, run = [], ort.InferenceSession.run_with_iobinding
    monkeypatch.setattr(
        ort.InferenceSession,
        "run_with_iobinding",
        lambda *args: bound_runs.append(run(*args)),
    )
    for _ in range(2):
        assert_allclose(on_cuda.transform(graph), model.transform(graph), atol=1e-5)
        assert_allclose(on_cuda.predict_proba(graph), model.predict_proba(graph), atol=1e-5)
    outputs = [[output.name for output in proto.graph.output] for proto in cuda_models]
    assert outputs == [["embeddings"], ["probabilities"]]
    assert "Softmax" not in {node.op_type for node in cuda_models[0].graph.node}
    assert len(bound_runs) == 4


def test_npz_on_cuda_keeps_the_features_of_numpy(cuda_models, tmp_path):
    graph = make_random_case(60, 150, weighted=True).graph
    model = TASKS["node classes"].fit(graph)
    model.save(tmp_path / "m.npz")
    on_cuda, expected = minigcn.load(tmp_path / "m.npz", "cuda"), model.predict_proba(graph)
    piece = on_cuda.piece(graph, [3], padding=False)
    assert_allclose(on_cuda.predict_proba(piece.graph, piece.targets), expected[[3]], atol=1e-5)
    fortran_order = graph.replace(x=np.asfortranarray(graph.x))
    assert_allclose(
        pickle.loads(pickle.dumps(on_cuda)).predict_proba(fortran_order), expected, atol=1e-5
    )
    assert on_cuda.explain(graph, 3).summary() == model.explain(graph, 3).summary()
    on_cuda.save(tmp_path / "copy.npz")
    assert_allclose(minigcn.load(tmp_path / "copy.npz").predict_proba(graph), expected)
    for estimator in model, on_cuda:
        estimator.model_.gcn_2.bias.data[:] += np.arange(3, dtype=np.float32)
    assert_allclose(on_cuda.predict_proba(graph), model.predict_proba(graph), atol=1e-5)


@pytest.mark.filterwarnings("ignore::minigcn.DataWarning")
def test_featureless_npz_on_cuda_accepts_new_nodes(cuda_models, tmp_path):
    graph = minigcn.Graph(None, [[0, 1, 2], [1, 2, 3]], node_ids=list("abcd"))
    model = TASKS["node classes"].fit(graph)
    model.save(tmp_path / "m.npz")
    larger = minigcn.Graph(None, [[0, 1, 2], [1, 2, 3]], node_ids=["c", "new", "a", "d", "b"])
    actual = minigcn.load(tmp_path / "m.npz", "cuda").predict_proba(larger)
    assert_allclose(actual, model.predict_proba(larger), atol=1e-5)


@pytest.mark.parametrize("suffix", ["npz", "onnx"])
def test_graph_beyond_32_bit_indices_is_refused(suffix, cuda_models, monkeypatch, tmp_path):
    model = TASKS["node classes"].fit(make_random_case(20, 40).graph)
    model.save(tmp_path / "m.npz")
    model.to_onnx(tmp_path / "m.onnx", portable=True)
    on_cuda = minigcn.load(tmp_path / f"m.{suffix}", "cuda")
    monkeypatch.setattr(cuda_limits, "MAX_ELEMENTS", 100 * 8 * 64)
    repeated_edge = minigcn.Graph(np.ones((100, 3)), np.tile([[0], [1]], 5000))
    assert on_cuda.predict(repeated_edge).shape == (100,)
    with pytest.raises(ValueError, match=r"101 nodes.*at most 100\."):
        on_cuda.predict(minigcn.Graph(np.ones((101, 3))))
    with pytest.raises(ValueError, match=r"900 adjacency entries.*at most 800\."):
        on_cuda.predict(minigcn.Graph(np.ones((30, 3)), np.triu_indices(30)))


def test_built_in_graph_and_pairs_count_against_the_limit(cuda_models, monkeypatch, tmp_path):
    graph = minigcn.Graph(np.eye(150, 3), np.triu_indices(150))
    TASKS["node classes"].fit(graph).to_onnx(tmp_path / "fixed.onnx", graph, portable=True)
    TASKS["links"].fit(path_graph := graph.replace(edge_index=[[0, 1], [1, 2]])).save(
        tmp_path / "m.npz"
    )
    monkeypatch.setattr(cuda_limits, "MAX_ELEMENTS", 200 * 8 * 64)
    with pytest.raises(ValueError, match="adjacency entries"):
        minigcn.load(tmp_path / "fixed.onnx", "cuda").predict(minigcn.Graph(graph.x))
    with pytest.raises(ValueError, match="11,000 pairs"):
        minigcn.load(tmp_path / "m.npz", "cuda").predict(path_graph, np.ones((2, 11_000), int))


def test_network_without_an_export_names_the_cpu(cuda_models, tmp_path):
    class SizeDependent(minigcn.GCNLayer):
        def forward(self, x, adj):
            return super().forward(x, adj) / x.shape[0]

    graph = make_random_case(20, 40).graph
    TASKS["node classes"].fit(graph, model=SizeDependent).save(tmp_path / "m.npz")
    with pytest.raises(ValueError, match="Use the device cpu"):
        minigcn.load(tmp_path / "m.npz", "cuda", SizeDependent).predict(graph)


def test_command_line_predicts_with_npz_on_cuda(cuda_models, tmp_path):
    tables = ["--edges", str(EXAMPLES / "edges.csv"), "--nodes", str(EXAMPLES / "nodes.csv")]
    path = str(tmp_path / "m.npz")
    assert main(["fit", *tables, "--label", "team", "--model", "ressage", "-o", path]) == 0
    labels = []
    for device in "cpu", "cuda":
        assert main(["predict", path, *tables, "--device", device, "-o", f"{path}.csv"]) == 0
        labels.append(np.loadtxt(f"{path}.csv", str, delimiter=",", usecols=1).tolist())
    assert labels[0] == labels[1]
    assert cuda_models


def test_cuda_equals_numpy_and_reports_cpu_operators(exports, capsys):
    if not HAS_CUDA:
        pytest.skip("needs onnxruntime with CUDA")
    on_cpu = set()
    for task, model, data, path in exports:
        assert_allclose(
            task.compute_predictions(minigcn.load(path, "cuda"), data),
            task.compute_predictions(model, data),
            rtol=1e-4,
            atol=1e-4,
        )
        on_cpu.update(list_cpu_operators(path.read_bytes()))
    with capsys.disabled():
        print("\nleft on the CPU:", sorted(on_cpu))
    assert "MatMul" not in on_cpu


@pytest.mark.parametrize("listed", [[CPU], [CUDA, CPU]])
@pytest.mark.parametrize("suffix", [".onnx", ".npz"])
def test_missing_cuda_is_an_error_even_if_the_provider_is_listed(
    exports, monkeypatch, listed, suffix
):
    _, model, _, path = exports[0]
    model.save(path.with_suffix(".npz"))
    requested_providers, original = [], ort.InferenceSession

    def fall_back_to_cpu(model, options, providers, **keywords):
        requested_providers.extend(providers[:-1])
        return original(model, options, [CPU], **keywords)

    monkeypatch.setattr(ort, "get_available_providers", lambda: listed)
    monkeypatch.setattr(ort, "InferenceSession", fall_back_to_cpu)
    with pytest.raises(RuntimeError, match="CUDA is not available"):
        minigcn.load(path.with_suffix(suffix), device="cuda")
    assert requested_providers == [(CUDA, {"use_tf32": "0"})] * (len(listed) - 1)


def test_cpu_session_reports_all_operators_on_cpu(exports, monkeypatch):
    original = runtime.open_session
    monkeypatch.setattr(
        runtime, "open_session", lambda model, _, options: original(model, "cpu", options)
    )
    assert {"MatMul", "Loop"} <= set(list_cpu_operators(exports[1][-1].read_bytes()))
