"""Each primitive against a reference formula, gradcheck, its declaration and its export."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import textbook
from graphs import seeds
from hypothesis import given, settings
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import minigcn
from minigcn import Tensor, gradcheck, ops
from minigcn.autograd import Buffer, history
from minigcn.planning import Trace, plan
from minigcn.planning.affine import sum_terms
from minigcn.planning.freeing import free_data
from minigcn.planning.fused import relu_dropout
from minigcn.planning.reordering import with_ones
from minigcn.planning.steps import get_declaration, get_inputs, make_replay_call

A = np.array([[1, 0, 2, 0], [0, 0, 0, 0], [3, 1, 0, 0], [0, 5, 0, 1.0]])
Y, BATCH = np.array([2, 0, 1, 2]), np.array([1, 0, 1, 1])
PAIRS = np.array([[0, 0, 3, 0], [1, 1, 3, 2]])
ONE_HOT, WEIGHTS = np.eye(3)[Y], np.linspace(0, 1, 12).reshape(4, 3)
X, ROW = (4, 3), (3,)
SHIFT_SCALE = np.float32([1, 0, 2]), np.float32([2, 3, 0])
MATRIX = np.float32([[1, -2, 0.5], [0.25, 0, -1], [1, 2, 3]])
TERM_OPTIONS = {"coefficients": [MATRIX, MATRIX[0], None], "bias": MATRIX[1]}
TERM_OPTIONS |= {"low": -MATRIX[2], "high": MATRIX[2]}
STAR = minigcn.Graph(None, [[0, 0, 0, 3], [1, 2, 0, 1]], [2, 0.5, 3, 0])


def standardize(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def make_running_stats():
    return Buffer(np.zeros(3)), Buffer(np.ones(3))


def make_reference_pool(reduce):
    return lambda x: np.array([reduce(x[g == BATCH], axis=0) for g in (0, 1)])


def compute_losses(z):
    return -np.log(textbook.softmax(z)[range(4), Y])


ENTRIES = np.nonzero(STAR.adjacency.toarray())
INCIDENCE = np.arange(4)[:, None] == ENTRIES[0]
TYPED = STAR.replace(edge_type=[0, 1, 1, 0])


def multiply_ends(x):
    return ops.senders(STAR, x) * ops.receivers(STAR, x)


def multiply_ends_numpy(x):
    return x[ENTRIES[1]] * x[ENTRIES[0]]


CASES = {
    "senders, receivers": (multiply_ends, multiply_ends_numpy, X),
    "aggregate": (
        lambda x: ops.aggregate(STAR, multiply_ends(x)),
        lambda x: INCIDENCE @ multiply_ends_numpy(x),
        X,
    ),
    "aggregate, mean": (lambda x: ops.aggregate(STAR, multiply_ends(x), "mean"), None, X),
    "aggregate, max": (lambda x: ops.aggregate(STAR, multiply_ends(x), "max"), None, X),
    "edge_softmax": (
        lambda x: ops.edge_softmax(ops.normalization(STAR, "none"), multiply_ends(x)),
        None,
        X,
    ),
    "weighted_sum": (
        lambda x: ops.weighted_sum(STAR, multiply_ends(x), x),
        lambda x: INCIDENCE @ (multiply_ends_numpy(x) * x[ENTRIES[1]]),
        X,
    ),
    "propagate_by_type": (lambda x, w: ops.propagate_by_type(TYPED, x, w), None, X, (2, 3, 2)),
    "out_degrees": (lambda x: x * ops.out_degrees(STAR), lambda x: x * [[2], [1], [1], [0]], X),
    "shared_neighbours": (lambda x: x[:, 0] * ops.shared_neighbours(STAR, PAIRS), None, X),
    "elu": (ops.elu, textbook.elu, X),
    "column_range": (lambda x: ops.column_range(x, 1, 3), lambda x: x[:, 1:], X),
    "contrast_loss": (
        lambda q, k: ops.contrast_loss(q, k, WEIGHTS[:, 0]),
        lambda q, k: WEIGHTS[:, 0] @ np.log(np.exp(q @ k.T).sum(axis=1)),
        X,
        (5, 3),
    ),
    "matmul": (ops.matmul, np.dot, X, (3, 2)),
    "matmul, sparse": (lambda w: csr_array(A) @ w, A.dot, X),
    "matmul, sparse on the right": (lambda x: x @ csr_array(A), lambda x: x @ A, (2, 4)),
    "matmul, array on the left": (lambda w: A @ w, A.dot, X),
    "propagate": (lambda x: ops.propagate(csr_array(A), x), A.dot, X),
    "add": (ops.add, np.add, X, X),
    "add, bias": (ops.add, np.add, X, ROW),
    "add, both broadcast": (ops.add, np.add, (4, 1), (1, 3)),
    "multiply": (ops.multiply, np.multiply, X, (4, 1)),
    "divide": (*[lambda a, b: a / (b * b + 1)] * 2, X, (4, 1)),
    "multiply, scalar": (ops.multiply, np.multiply, (), X),
    "operators": (*[lambda a, b: (1 - a) / (2 + b**2) - (-b).T.T * a + 3 / (a * a + 1)] * 2, X, X),
    "mean of rows": (*[lambda x: x[Y > 0].mean() + x[1:].sum()] * 2, X),
    "subtract, unsigned": (*[lambda x: x - np.uint8([1, 2, 3])] * 2, X),
    "take_rows, negative alias": (
        lambda x: ops.take_rows(x, np.array([-1, 3])),
        lambda x: x[[3, 3]],
        X,
    ),
    "total": (ops.total, np.sum, X),
    "sum of rows": (*[lambda x: x.sum(axis=1)] * 2, X),
    "sum of columns": (*[lambda x: x.sum(axis=0, keepdims=True)] * 2, X),
    "mean": (*[lambda x: x.mean(axis=-1, keepdims=True) * x.mean(0)] * 2, X),
    "max": (*[lambda x: x.max(axis=1, keepdims=True) * x.max(axis=0) + x.max()] * 2, X),
    "exp": (ops.exp, np.exp, X),
    "log": (lambda x: ops.log(x * x + 0.1), lambda x: np.log(x * x + 0.1), X),
    "concat": (lambda a, b: ops.concat([a, A, b, a]), lambda a, b: np.c_[a, A, b, a], X, (4, 1)),
    "concat of rows": (lambda *a: ops.concat(a, axis=0), lambda *a: np.vstack(a), X, (2, 3)),
    "reshape": (*[lambda x: x.reshape(-1, 6) + x.reshape((2, 6))] * 2, X),
    "reshape within rows": (*[lambda x: x.reshape(4, -1, 2).max(axis=2)] * 2, (4, 6)),
    "columns": (*[lambda x: x[:, :2] * x[:, [2, 2]] + x[:, -1][:, None] + x[..., ::-2]] * 2, X),
    "columns, 3-D": (*[lambda x: x.reshape(-1, 3, 2)[:, 1:, 0]] * 2, (4, 6)),
    "elements": (*[lambda x: x[np.arange(4), Y] * x[1, 2] + x[1:, 0].sum() + x[0].sum()] * 2, X),
    "detach": (lambda x: x + (x * 0).detach(), lambda x: x, X),
    "cast": (lambda x: ops.cast(ops.cast(x, np.float64), x.data.dtype), lambda x: x, X),
    "densify": (lambda x: x + csr_array(A[:, :3]), lambda x: x + A[:, :3], X),
    "rescale": (lambda x: ops.rescale(x, *SHIFT_SCALE), lambda x: (x - [1, 0, 2]) * [2, 3, 0], X),
    "rescale, clipped": (
        lambda x: ops.rescale(x, *SHIFT_SCALE, limit=1.5),
        lambda x: np.clip((x - [1, 0, 2]) * [2, 3, 0], -1.5, 1.5),
        X,
    ),
    "clip": (lambda x: ops.clip(x, -0.5, 1), lambda x: x.clip(-0.5, 1), X),
    "interpolate": (
        lambda x: ops.interpolate(
            x, np.array([[-1, 0, 1.0], [0, 2, 2]]), np.array([[1, 0, 1.0], [0, 6, 6]])
        ),
        lambda x: np.c_[abs(x[:, 0]).clip(max=1), 3 * x[:, 1].clip(0, 2)],
        (4, 2),
    ),
    "append_columns": (ops.append_columns, lambda a, b: np.c_[a, b], X, (4, 1)),
    "normalize_rows": (ops.normalize_rows, lambda x: x / abs(x).sum(1, keepdims=True), X),
    "degrees": (lambda x: x * ops.degrees(STAR), lambda x: x * [[2], [1], [1], [0]], X),
    "sum_terms": (
        lambda a, b: sum_terms(a, b, a, **TERM_OPTIONS),
        lambda a, b: (a @ MATRIX + b * MATRIX[0] + a + MATRIX[1]).clip(-MATRIX[2], MATRIX[2]),
        *(X, X),
    ),
    "with_ones": (with_ones, lambda x: np.c_[x, np.ones(4)], X),
    "softmax of a vector": (ops.softmax, lambda x: textbook.softmax(x[None])[0], (4,)),
    "cross_entropy, composed": (
        lambda z: (ops.log(ops.exp(z).sum(axis=1)) - z[np.arange(4), Y]).mean(),
        lambda z: compute_losses(z).mean(),
        X,
    ),
    "absolute": (ops.absolute, np.abs, X),
    "sin, cos": (lambda x: ops.sin(x) * ops.cos(2 * x), lambda x: np.sin(x) * np.cos(2 * x), X),
    "log1p, expm1": (lambda x: ops.log1p(ops.expm1(x) / 2), lambda x: np.log1p(np.expm1(x) / 2), X),
    "erf": (ops.erf, np.vectorize(math.erf), X),
    "rint": (lambda x: x * ops.rint(x), lambda x: x * np.rint(x), X),
    "floor_divide": (*[lambda a, b: a % b] * 2, X, ROW),
    "tensor_power": (*[lambda a, b: (a * a + 1) ** b] * 2, X, ROW),
    "compare, where": (
        lambda a, b: ops.where(a > b, a, b * b),
        lambda a, b: np.where(a > b, a, b * b),
        X,
        ROW,
    ),
    "maximum": (ops.maximum, np.maximum, X, ROW),
    "argmax, take_along_axis": (lambda x: x.max(dim=1).values, lambda x: x.max(1), X),
    "argsort": (lambda x: x.sort(dim=0).values, lambda x: np.sort(x, 0), X),
    "add_along_axis": (
        lambda x: x.scatter_add(1, Y[:, None], x[:, :1]),
        lambda x: x + ONE_HOT * x[:, :1],
        X,
    ),
    "lookup": (lambda x, w: ops.lookup(w, x.argmax(1)), lambda x, w: w[x.argmax(1)], X, (3, 2)),
    "permute": (lambda x: ops.permute(x, (1, 2, 0)), lambda x: x.transpose(1, 2, 0), (4, 3, 2)),
    "expand_dims": (lambda x: ops.expand_dims(x, 1), lambda x: x[:, None], X),
    "batch_matmul": (ops.batch_matmul, np.matmul, (4, 2, 3), (3, 2)),
    "cumsum": (*[lambda x: x.cumsum(1) + x.cumsum(0)] * 2, X),
    "product": (*[lambda x: x.prod(1) + x.prod()] * 2, X),
    "relu": (ops.relu, textbook.relu, X),
    "leaky_relu": (ops.leaky_relu, lambda x: np.where(x > 0, x, x / 4), X),
    "tanh": (ops.tanh, np.tanh, X),
    "sigmoid": (ops.sigmoid, lambda x: 1 / (1 + np.exp(-x)), X),
    "softmax": (ops.softmax, textbook.softmax, X),
    "dropout": (lambda x: ops.dropout(x, 0.3), None, X),
    "relu_dropout": (lambda x: relu_dropout(x, 0.5) * 2, None, X),
    "take_rows": (lambda x: ops.take_rows(x, Y), lambda x: x[Y], X),
    "take_rows, prefix": (lambda x: ops.take_rows(x, slice(2)), lambda x: x[:2], X),
    "concat, row": (lambda a, b: ops.concat([a, b[None]], 0), lambda *a: np.vstack(a), X, ROW),
    "batch_norm": (
        lambda *a: ops.batch_norm(*a, make_running_stats()),
        lambda x, g, b: standardize(x, 0) * g + b,
        X,
        ROW,
        ROW,
    ),
    "layer_norm": (ops.layer_norm, lambda x, g, b: standardize(x, 1) * g + b, X, ROW, ROW),
    "unit_rows": (ops.unit_rows, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True), X),
    "pool, sum": (lambda x: ops.pool(x, BATCH, "sum"), make_reference_pool(np.sum), X),
    "pool, mean": (lambda x: ops.pool(x, BATCH, "mean"), make_reference_pool(np.mean), X),
    "pool, max": (lambda x: ops.pool(x, BATCH, "max"), make_reference_pool(np.max), X),
    "count_indices": (
        lambda x: ops.count_indices(x.detach() + 1, BATCH, 2) * ops.pool(x, BATCH)[:, :2],
        lambda x: (
            make_reference_pool(np.sum)((np.floor(x + 1)[..., None] == [0, 1]).sum(axis=1))
            * make_reference_pool(np.sum)(x)[:, :2]
        ),
        X,
    ),
    "pair_products": (
        lambda a, b: ops.pair_products(a, b, PAIRS),
        lambda a, b: (a @ b.T)[*PAIRS],
        X,
        X,
    ),
    "cross_entropy": (lambda z: ops.cross_entropy(z, Y), lambda z: compute_losses(z).mean(), X),
    "cross_entropy, masked and weighted": (
        lambda z: ops.cross_entropy(z, [2, 0, -1, 2], mask=Y != 1, weight=[3, 9, 1]),
        lambda z: np.average(compute_losses(z), weights=[1, 3, 0, 1]),
        X,
    ),
    "sigmoid_loss": (
        lambda z: ops.sigmoid_loss(z, ONE_HOT, WEIGHTS),
        lambda z: (WEIGHTS * np.log1p(np.exp(np.where(ONE_HOT, -z, z)))).sum(),
        X,
    ),
    "squared_loss": (
        lambda z: ops.squared_loss(z, ONE_HOT, WEIGHTS),
        lambda z: (WEIGHTS * (z - ONE_HOT) ** 2).sum(),
        X,
    ),
}


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=5)
@given(seed=seeds)
def test_primitive_value_gradient_and_dtype(name, seed):
    primitive, formula, *shapes = CASES[name]
    rng = np.random.default_rng(seed)
    arrays = [np.array(rng.normal(size=shape)) for shape in shapes]
    if formula:
        actual = primitive(*map(Tensor, arrays)).data
        assert_allclose(actual, formula(*arrays), rtol=1e-6, atol=1e-9)
    assert gradcheck(primitive, *arrays)

    tensors = [Tensor(array.astype(np.float32), requires_grad=True) for array in arrays]
    before = [tensor.data.copy() for tensor in tensors]
    output = primitive(*tensors)
    dtypes = {y.data.dtype for y in history(output, constants=False)}
    grad_output = np.ones(output.shape, np.float32)
    grad_output.flags.writeable = False
    assert output.data.dtype == np.float32
    assert all(dy.dtype == y.data.dtype for y, dy in output.backward_steps(grad_output))
    assert name == "cast" or dtypes == {np.dtype(np.float32)}
    assert all(
        (tensor.data == original).all() for tensor, original in zip(tensors, before, strict=True)
    )


def record_steps(name):
    """Run the case `name` on random inputs, and return the output of each step."""
    primitive, _, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    output = primitive(*(Tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes))
    return [tensor for tensor in history(output) if tensor.step]


def replay_step(tensor, seed=0):
    """Replay the step of `tensor` on copies of its inputs. Return the output and the copies."""
    sources = [
        Tensor(x.data if x.is_sparse else x.data.copy(), x.requires_grad)
        for x in get_inputs(tensor)
    ]
    minigcn.manual_seed(seed)
    return make_replay_call(tensor)(*sources), sources


def test_cases_cover_every_primitive():
    code = "".join(path.read_text("utf-8") for path in Path(minigcn.__file__).parent.rglob("*.py"))
    recorded = set(re.findall(r'\brecord\(\s*"(\w+)"', code))
    assert recorded == {tensor.step.primitive for name in CASES for tensor in record_steps(name)}


@pytest.mark.parametrize("name", CASES)
def test_primitive_matches_its_declaration(name):
    for tensor in record_steps(name):
        declared = get_declaration(tensor)
        if tensor.step.primitive in ("degrees", "of_edges", "out_degrees", "shared_neighbours"):
            continue  # their inputs come from the graph
        y, sources = replay_step(tensor)
        assert y.step.declaration is declared
        if declared.pure:
            assert_allclose(replay_step(tensor, seed=1)[0].data, tensor.data)
        if declared.pure and declared.is_row_wise(tensor.step) and y.shape[:1] == (4,):
            rows = [2, 0]
            subsets = [Tensor(x.data[rows]) if x.shape[:1] == (4,) else x for x in sources]
            subsets[1:] = sources[1:] if declared.function is ops.matmul else subsets[1:]
            assert_allclose(make_replay_call(tensor)(*subsets).data, y.data[rows])
        if y.requires_grad:
            dy = np.random.default_rng(1).normal(size=y.shape)
            expected = compute_gradients(y, dy)
            y, sources = replay_step(tensor)
            for unsaved in [y] if declared.saves == "inputs" else [y, *sources]:
                free_data(unsaved)
            np.testing.assert_equal(compute_gradients(y, dy), expected)


def compute_gradients(y, dy):
    pairs = zip(y.step.inputs, y.step.gradients, strict=True)
    return [gradient(dy) for x, gradient in pairs if x.requires_grad]


class CaseModule(minigcn.Module):
    """A case as a module: its first input is the features, and the others are parameters."""

    def __init__(self, name):
        self.primitive, _, self.shape, *weights = CASES[name]
        rng = np.random.default_rng(0)
        self.weights = [minigcn.Parameter(rng.normal(size=shape).astype("f")) for shape in weights]
        self.x = rng.normal(size=(4, max(1, int(np.prod(self.shape)) // 4))).astype("f")

    def forward(self, x, adj):
        first = x if self.shape == x.shape else x.reshape(-1)[: int(np.prod(self.shape))]
        return self.primitive(first.reshape(self.shape), *self.weights)


NEVER_EXPORTED = "dropout", "batch_norm", "cross_entropy", "_loss", "with_ones", "sum_terms"


@pytest.mark.parametrize("name", [n for n in CASES if not any(w in n for w in NEVER_EXPORTED)])
def test_onnx_export_matches_numpy(name, tmp_path):
    model = CaseModule(name)
    minigcn.export_onnx(model, tmp_path / "m.onnx", (model.x, STAR), fixed_graph=True)
    from minigcn.onnx import runtime

    (values,) = runtime.open_session((tmp_path / "m.onnx").read_bytes()).run(None, {"x": model.x})
    assert_allclose(values, model(Tensor(model.x), STAR).data, rtol=1e-4, atol=1e-5)


def test_detach_blocks_gradient_after_tape_is_freed():
    x = minigcn.Parameter([2.0])
    square = x * x
    square.backward()
    (square.detach() * x).backward()
    assert x.grad == [4 + 4]
    assert not x.detach().requires_grad


def test_max_splits_gradient_among_ties():
    x = minigcn.Parameter([[3.0, 1, 3]])
    x.max(axis=1).sum().backward()
    assert x.grad.tolist() == [[0.5, 0, 0.5]]


def test_wrong_saves_declaration_raises_in_backward():
    @minigcn.primitive(row_wise=True, saves="nothing")
    def step(x):
        return minigcn.record("step", np.maximum(x.data, 0), (x, lambda dy: dy * (x.data > 0)))

    layer, graph = minigcn.Linear(3, 2), minigcn.Graph(np.ones((2, 3)))
    rows = plan(Trace(lambda x, _: step(layer(x)), graph.x), graph.x, graph, np.array([0]))
    with pytest.raises(RuntimeError, match='saves="inputs"'):
        rows().sum().backward()


@pytest.mark.parametrize("p", [0.1, 0.5, 0.8])
@pytest.mark.parametrize("make_array", [np.array, csr_array])
def test_dropout_zeroes_fraction_p_and_preserves_mean(p, make_array):
    y = minigcn.dropout(make_array(np.ones((300, 301), np.float32)), p)
    assert y.is_sparse == (make_array is csr_array)
    values = ops.densify(y).data
    assert (values == 0).mean() == pytest.approx(p, abs=0.01)
    assert_allclose(np.unique(values), [0, 1 / (1 - p)], rtol=1e-6)


@pytest.mark.parametrize("p", [0.3, 0.5])
def test_fused_relu_dropout_matches_unfused(p):
    results = []
    for function in lambda x: relu_dropout(x, p), lambda x: ops.dropout(ops.relu(x), p):
        x = Tensor(np.random.default_rng(0).normal(size=(9000, 64)), requires_grad=True)
        minigcn.manual_seed(3)
        loss = ops.tanh(function(x)).sum()
        loss.backward()
        results.append((loss.item(), x.grad))
    assert results[0][0] == pytest.approx(results[1][0])
    assert_allclose(results[0][1], results[1][1])


@pytest.mark.parametrize("make_array", [np.array, csr_array])
def test_feature_scaling_preserves_sparsity(make_array):
    x, shift, scale = Tensor(make_array(A)), np.array([0, 2.0, 0, 0]), np.array([1, 2, 3, 4.0])
    for y, expected in (
        (ops.rescale(x, shift, scale), (A - shift) * scale),
        (ops.normalize_rows(x), A / [[3], [1], [4], [6]]),
    ):
        assert y.is_sparse == x.is_sparse
        assert_allclose(ops.densify(y).data, expected)


def test_large_logits_do_not_overflow():
    z = Tensor([[1e4, -1e4]])
    assert ops.cross_entropy(z, [1]).item() == 2e4
    assert ops.sigmoid_loss(z, np.array([[0, 0]]), 1).item() == 1e4
    assert ops.softmax(z).data.tolist() == ops.sigmoid(z).data.tolist() == [[1, 0]]


def test_batch_norm_running_statistics_converge():
    x, (mean, variance) = np.random.default_rng(0).normal(3, 2, (50, 3)), make_running_stats()
    for _ in range(200):
        ops.batch_norm(Tensor(x), Tensor(np.ones(3)), Tensor(np.zeros(3)), (mean, variance))
    assert_allclose([mean.data, variance.data], [x.mean(0), x.var(0, ddof=1)], rtol=1e-6)
