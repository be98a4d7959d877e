"""Expressions, random programs and optimizers give the values, dtypes and gradients of torch."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose

import minigcn

torch = pytest.importorskip("torch", reason='needs the peers: pip install ".[bench]"')
pytestmark = pytest.mark.filterwarnings("ignore")

LINES = Path(__file__).with_name("torch_expressions.txt").read_text("utf-8").splitlines()
INPUTS = {
    "x": [[0.5, 2.0, 2.0], [0.0, -1.0, 0.5]],
    "y": [[0.5, -0.7, 1.2], [0.0, 1.4, -2.3]],
    "v": [1.0, -2.0, 0.5],
    "b": np.sin(np.arange(12)).reshape(2, 2, 3).tolist(),
}


def convert_to_array(value):
    return np.asarray(value.detach() if hasattr(value, "detach") else value)


def flatten_results(value):
    is_sequence = isinstance(value, tuple | list)
    return [x for part in value for x in flatten_results(part)] if is_sequence else [value]


def run_program(library, statements, inputs, dtype=None):
    """Return the results of the last statement, and the gradient of each input."""
    leaves = {k: library.tensor(v, dtype=dtype, requires_grad=True) for k, v in inputs.items()}
    scope = {"torch": library, "nn": library.nn, "F": library.nn.functional, "np": np, **leaves}
    scope["i"] = library.tensor([2, 0])
    exec("\n".join(statements[:-1]), scope)
    results = flatten_results(eval(statements[-1], scope))
    arrays = [convert_to_array(result).copy() for result in results]
    for result in results:
        if getattr(result, "requires_grad", False):
            direction = np.cos(np.arange(result.numel())).reshape(result.shape)
            result.backward(library.tensor(direction, dtype=result.dtype), retain_graph=True)
    return arrays + [
        convert_to_array(library.zeros_like(x) if x.grad is None else x.grad)
        for x in leaves.values()
    ]


def assert_same_arrays(actual_arrays, expected_arrays, tolerance):
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":
            assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        else:
            assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("line", [line for line in LINES if line[0] != "#"], ids=lambda s: s[:24])
def test_expressions_match_torch(line):
    failures = []
    for program in [line] if " ;; " in line else line.split("; "):
        statements = program.split(" ;; ")
        expected = run_program(torch, statements, INPUTS)
        try:
            assert_same_arrays(run_program(minigcn, statements, INPUTS), expected, 2e-5)
        except Exception as error:
            failures.append(f"{program}: {error!r:.400}")
    assert not failures, "\n".join(failures)


# Every tensor in a program has 3 dimensions, each of size 1 or 3, so any two of them broadcast.
EXACT_OPERATIONS = """
{a} + {b}; {a} - {b}; {a} * {b}; -{a}; abs({a}); {a}.relu(); {a}.sign(); {a}.floor(); {a}.square()
{a}.clamp(-0.5, 1); torch.maximum({a}, {b}); torch.minimum({a}, {b}); {a} * ({b} > 0)
torch.where({a} >= {b}, {a} * 2, {b}); {a}.masked_fill({a} == 0, 2); {a}.sum({d}, keepdim=True)
{a}.amax({d}, True); {a}.max(dim={d}, keepdim=True).values; {a}.min({d}).values.unsqueeze({d})
{a}.argmax({d}, True) * {b}; {a}.sort(dim={d}, stable=True).values; {a}.cumsum({d}); {a}.flip({d})
{a}.transpose({d}, 1); {a}.permute(1, 2, 0); {a}[:, :1]; torch.stack([{a}, -{a}], {d}).amin({d})
{a}.expand(3, 3, 3) @ {b}.expand(-1, 3, -1); torch.cat([{a}, {a}], {d}).chunk(2, {d})[1]
"""
# These round, so no operation that depends on ties follows them.
SMOOTH_OPERATIONS = """
{a} + {b}; {a} * {b}; {a} / ({b} ** 2 + 1); ({a}.sigmoid() + 1) ** {b}.tanh(); {a}.sin().exp()
({a} * {a} + 1).sqrt(); ({a} * {a}).log1p(); {a}.softmax({d}); {a}.log_softmax({d}); F.gelu({a})
{a}.logsumexp({d}, True); {a}.mean({d}, True); {a}.var({d}, False, True); {a}.cos().prod({d}, True)
({a} * {a} + 1).norm(dim={d}, keepdim=True); F.softplus({a})
"""


@st.composite
def generate_programs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    inputs = {f"t{k}": rng.integers(-3, 4, rng.choice([1, 3, 3], 3)) / 2 for k in range(3)}
    names, statements = list(inputs), []
    for operations in EXACT_OPERATIONS, SMOOTH_OPERATIONS:
        templates = st.sampled_from(operations.strip().replace("\n", "; ").split("; "))
        for template in draw(st.lists(templates, min_size=2, max_size=4)):
            a, b, d = rng.choice(names[-2:]), rng.choice(names), rng.integers(-3, 3)
            names.append(f"t{len(names)}")
            statements.append(f"{names[-1]} = {template.format(a=a, b=b, d=d)}")
    return [*statements, ", ".join(names[3:])], inputs


@settings(max_examples=5 * settings().max_examples)
@given(generate_programs())
def test_random_program_matches_torch(program):
    actual, expected = (run_program(lib, *program, lib.float64) for lib in (minigcn, torch))
    assert_same_arrays(actual, expected, 1e-7)


def train_weights(library, optimizer_code, scheduler_code, resumes):
    weights = [library.nn.Parameter(library.tensor(INPUTS[name])) for name in "yv"]

    def build_optimizer():
        scope = {"groups": [{"params": weights[:1]}, {"params": weights[1:], "lr": 0.02}]}
        scope["o"] = eval(f"optim.{optimizer_code}", {"optim": library.optim}, scope)
        return scope["o"], eval(scheduler_code, vars(library.optim.lr_scheduler).copy(), scope)

    optimizer, scheduler = build_optimizer()
    for epoch in range(9):
        optimizer.zero_grad()
        (weights[0] * weights[1] - 1).square().mean().backward()
        optimizer.step()
        scheduler.step(*[epoch % 5] * ("Plateau" in scheduler_code))
        if resumes:
            states = pickle.loads(pickle.dumps([optimizer.state_dict(), scheduler.state_dict()]))
            optimizer, scheduler = build_optimizer()
            optimizer.load_state_dict(states[0])
            scheduler.load_state_dict(states[1])
    return [*map(convert_to_array, weights), np.array(scheduler.get_last_lr())]


@pytest.mark.parametrize(
    "code",
    [
        ("SGD(groups, 0.1)", "StepLR(o, 2, 0.5)"),
        ("SGD(groups, 0.1, momentum=0.9, dampening=0.5)", "MultiStepLR(o, [2, 5])"),
        (
            "SGD(groups, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1)",
            "ExponentialLR(o, 0.9)",
        ),
        ("Adam(groups, 0.1, weight_decay=0.1)", "CosineAnnealingLR(o, 3, eta_min=0.01)"),
        ("AdamW(groups, 0.1)", "LambdaLR(o, lambda epoch: 1 / (epoch + 2))"),
        ("RMSprop(groups, momentum=0.5)", "ReduceLROnPlateau(o, patience=1, factor=0.5)"),
    ],
)
def test_optimizer_matches_torch_and_resumes_exactly(code):
    actual = train_weights(minigcn, *code, resumes=False)
    assert_same_arrays(actual, train_weights(torch, *code, resumes=False), 1e-5)
    assert_same_arrays(train_weights(minigcn, *code, resumes=True), actual, 0)
