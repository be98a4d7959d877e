"""The graph rules and the models as dense float64 formulas that share no code with minigcn."""

from collections import defaultdict

import numpy as np


def build_adjacency(case):
    """Entry (i, j) is the weight of the message from j to i. Self loops are as listed."""
    total = defaultdict(float)
    for k, (source, target) in enumerate(case.edges.T):
        total[source, target] = (
            1 if case.weights is None else total[source, target] + case.weights[k]
        )
    a = np.zeros((case.num_nodes, case.num_nodes))
    for (source, target), weight in total.items():
        if weight:
            a[target, source] = weight
            if not case.directed:
                a[source, target] = weight
    return a


def a_hat(case):
    a = build_adjacency(case)
    for i in range(case.num_nodes):
        a[i, i] = a[i, i] or 1
    d = np.diag(a.sum(axis=1) ** -0.5)
    return d @ a @ d


def neighbours_and_degrees(case):
    a = build_adjacency(case) * (1 - np.eye(case.num_nodes))
    return a, np.array([degree or 1 for degree in a.sum(axis=1)])


def relu(x):
    return np.maximum(x, 0)


def linear(w, name, h):
    return h @ w[f"{name}.weight"] + w.get(f"{name}.bias", 0)


def stack_layers(layer, prefix="layer"):
    def forward(w, case, settings):
        h = case.x.astype(float)
        for index in range(1, settings["num_layers"] + 1):
            h = layer(w, f"{prefix}_{index}", relu(h) if index > 1 else h, case, settings)
        return h

    return forward


def sage_layer(w, name, h, case, settings):
    a, degrees = neighbours_and_degrees(case)
    return linear(w, f"{name}.own", h) + linear(w, f"{name}.neighbours", a @ h / degrees[:, None])


def cheb_layer(w, name, h, case, settings):
    a, degrees = neighbours_and_degrees(case)
    laplacian = -a / np.sqrt(np.outer(degrees, degrees))
    t = [np.eye(case.num_nodes), laplacian]
    while len(t) <= settings["hops"]:
        t.append(2 * laplacian @ t[-1] - t[-2])
    return sum(linear(w, f"{name}.terms.{k}", t_k @ h) for k, t_k in enumerate(t))


mlp = stack_layers(lambda w, name, h, *_: linear(w, name, h))


def appnp(w, case, settings):
    z = h = mlp(w, case, settings)
    for _ in range(settings["hops"]):
        z = (1 - settings["alpha"]) * a_hat(case) @ z + settings["alpha"] * h
    return z


def gcnii(w, case, settings):
    h = start = relu(linear(w, "first", case.x))
    for index in range(settings["num_layers"]):
        beta = np.log(settings["theta"] / (index + 1) + 1)
        s = (1 - settings["alpha"]) * a_hat(case) @ h + settings["alpha"] * start
        h = relu((1 - beta) * s + beta * s @ w[f"mixers.{index}.weight"])
    return linear(w, "last", h)


def norm(w, name, h, settings):
    if settings["norm"] == "batch":
        mean, variance = w[f"{name}.mean"], w[f"{name}.variance"]
    else:
        mean, variance = h.mean(axis=1, keepdims=True), h.var(axis=1, keepdims=True)
    return (h - mean) / np.sqrt(variance + 1e-5) * w[f"{name}.gain"] + w[f"{name}.shift"]


def embed_gated_features(w, x, mean):
    return linear(w, "first", x * (0.3 + 15 * w["gate"].T))


def embed_words(w, x, mean):
    words, length = linear(w, "first", x), 2 * np.log(relu(x.sum(axis=1)) / 5 + 0.04)
    context = mean @ words
    context /= np.sqrt((context**2).sum(axis=1, keepdims=True) + 1e-10)
    return 0.02 * words + 2 * context + linear(w, "from_lengths", np.c_[length, mean @ length])


def build_residual_formula(uses_neighbours, embed_features=embed_gated_features, layer=None):
    def forward(w, case, settings):
        a, totals = neighbours_and_degrees(case)
        d, mean = 1.0 + (a > 0).sum(axis=1), a / totals[:, None]
        columns = [
            np.log(d),
            np.log(mean @ d + 1),
            mean @ np.log(d),
            -np.log(mean @ (1 / d) + 0.01),
        ]
        structure = np.transpose(columns if uses_neighbours else columns[:1])
        structure = np.clip((structure - w["structure.shift"]) * w["structure.scale"], -6, 6)
        h = linear(w, "from_structure", structure)
        if embed_features:
            h = h + embed_features(w, case.x.astype(float), mean)
        for k in range(settings["num_layers"]):
            u = norm(w, f"norms.{k}", h, settings)
            inner = (layer or sage_layer) if uses_neighbours else lambda *a: linear(*a[:3])
            h = h + linear(w, f"outer.{k}", relu(inner(w, f"inner.{k}", u, case, settings)))
        return linear(w, "last", norm(w, f"norms.{settings['num_layers']}", h, settings))

    return forward


def resgcn(w, case, settings):
    h = case.x.astype(float)
    for name in (f"layers.{index}" for index in range(settings["num_layers"])):
        h = a_hat(case) @ linear(w, f"{name}.convolution", h) + linear(w, f"{name}.bypass", h)
        h = relu(norm(w, f"{name}.norm", h, settings))
    return linear(w, "last", h)


def build_edge_inputs(case):
    """Arrays of (receiver, sender, ...): a pair's mean features, and a 1 for each of its types."""
    features, types = (
        np.zeros((case.num_nodes, case.num_nodes, 2)),
        np.zeros((case.num_nodes, case.num_nodes, 3)),
    )
    counts = np.zeros((case.num_nodes, case.num_nodes, 1))
    for k, (source, target) in enumerate(case.edges.T):
        if case.weights is None or case.weights[k]:
            for pair in [(target, source)] + [(source, target)] * (not case.directed):
                counts[pair] += 1
                features[pair] += 0 if case.attr is None else case.attr[k]
                types[*pair, 0 if case.types is None else case.types[k]] = 1
    return features / np.maximum(counts, 1), types


def embed_edges(w, name, case):
    tables = zip(("features", "types"), build_edge_inputs(case), strict=True)
    return sum(e @ w[key] for part, e in tables if (key := f"{name}.edges.{part}.weight") in w)


def with_loops(case):
    a = build_adjacency(case)
    return a + np.diag(a.diagonal() == 0)


def elu(x):
    return np.where(x > 0, x, np.exp(np.minimum(x, 0)) - 1)


def gat(w, case, settings):
    h = case.x.astype(float)
    for index in range(settings["num_layers"]):
        name = f"layers.{index}"
        source_weights, target_weights = (
            w[f"{name}.as_sender.weight"],
            w[f"{name}.as_receiver.weight"],
        )
        z = ((elu(h) if index else h) @ w[f"{name}.weight"]).reshape(
            case.num_nodes, source_weights.shape[1], -1
        )
        s = (
            np.einsum("jkd,dk->jk", z, source_weights)
            + np.einsum("ikd,dk->ik", z, target_weights)[:, None]
        )
        s = s + embed_edges(w, name, case)
        exp = np.exp(np.where(s > 0, s, 0.2 * s)) * with_loops(case)[:, :, None]
        h = np.einsum("ijk,jkd->ikd", exp / exp.sum(axis=1, keepdims=True), z)
        h = h.reshape(case.num_nodes, -1) + w.get(f"{name}.bias", 0)
    return h


def gine_layer(w, name, h, case, settings):
    messages = relu(h[None] + embed_edges(w, name, case))
    sums = (neighbours_and_degrees(case)[0][:, :, None] * messages).sum(axis=1)
    return linear(w, f"{name}.own", h) + linear(w, f"{name}.neighbours", sums)


def rgcn_sum_layer(w, name, h, case, settings):
    a = build_edge_inputs(case)[1] * neighbours_and_degrees(case)[0][:, :, None]
    typed = sum(a[:, :, t] @ h @ weight for t, weight in enumerate(w[f"{name}.by_type"]))
    return linear(w, name, h) + typed


def rgcn(w, case, settings):
    h, a = (
        linear(w, "first", case.x),
        build_edge_inputs(case)[1] * build_adjacency(case)[:, :, None],
    )
    means = a / np.maximum(a.sum(axis=1, keepdims=True), 1e-30)
    for name in (f"layers.{index}" for index in range(settings["num_layers"])):
        typed = sum(
            means[:, :, t] @ h @ type_weight for t, type_weight in enumerate(w[f"{name}.by_type"])
        )
        h = elu(linear(w, name, h) + typed)
    return linear(w, "last", h)


def lightgcn(w, case, settings):
    a, degrees = neighbours_and_degrees(case)
    s = a / np.sqrt(np.outer(degrees, degrees))
    powers = [np.linalg.matrix_power(s, k) for k in range(settings["hops"] + 1)]
    return np.mean(powers, axis=0) @ linear(w, "linear", case.x)


FORMULAS = {
    "gat": gat,
    "gine": build_residual_formula(True, layer=gine_layer),
    "rgcn": rgcn,
    "resrgcn": build_residual_formula(True, layer=rgcn_sum_layer),
    "lightgcn": lightgcn,
    "gcn": stack_layers(lambda w, name, h, case, _: a_hat(case) @ linear(w, name, h), "gcn"),
    "mlp": mlp,
    "sage": stack_layers(sage_layer),
    "cheb": stack_layers(cheb_layer),
    "sgc": lambda w, case, s: linear(
        w, "linear", np.linalg.matrix_power(a_hat(case), s["hops"]) @ case.x
    ),
    "appnp": appnp,
    "gcnii": gcnii,
    "resgcn": resgcn,
    "ressage": build_residual_formula(True),
    "resmlp": build_residual_formula(False),
    "structure": build_residual_formula(True, embed_features=None),
    "wordsage": build_residual_formula(True, embed_words),
}


def softmax(z):
    exp = np.exp(z - z.max(axis=1, keepdims=True))
    return exp / exp.sum(axis=1, keepdims=True)
