"""A two-layer GCN with no tape: its forward pass, its backward pass and Adam, in NumPy and SciPy.

Run it to train on a small random graph. docs/tutorial/2-backward.md derives each line.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array


def normalize_adjacency(a: csr_array) -> csr_array:
    """Â = D^-1/2 (A + I) D^-1/2, for a symmetric A with no self loops."""
    a = a + eye_array(a.shape[0])
    scale = diags_array(a.sum(axis=1) ** -0.5)
    return scale @ a @ scale


def compute_gradients(
    weights: list[np.ndarray], adj: csr_array, x: np.ndarray, y: np.ndarray, train: np.ndarray
) -> tuple[float, list[np.ndarray], np.ndarray]:
    w1, b1, w2, b2 = weights

    # Forward.
    z1 = adj @ (x @ w1 + b1)
    h = np.maximum(z1, 0)
    z2 = adj @ (h @ w2 + b2)
    p = np.exp(z2 - z2.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    loss = -np.log(p[train, y[train]]).mean()

    # Backward: the same steps in reverse. The prefix d means dL/d(variable).
    dz2 = np.zeros_like(p)
    dz2[train] = p[train] / len(train)
    dz2[train, y[train]] -= 1 / len(train)
    dm2 = adj.T @ dz2  # m2 = h @ w2 + b2, the messages. Transposing Â reverses the edges.
    dw2, db2 = h.T @ dm2, dm2.sum(axis=0)
    dh = dm2 @ w2.T
    dz1 = dh * (z1 > 0)
    dm1 = adj.T @ dz1
    dw1, db1 = x.T @ dm1, dm1.sum(axis=0)
    return loss, [dw1, db1, dw2, db2], p


def adam(w: np.ndarray, g: np.ndarray, m: np.ndarray, v: np.ndarray, t: int) -> None:
    """Apply Adam step t, counted from 1, in place."""
    m += 0.1 * (g - m)
    v += 0.001 * (g * g - v)
    w -= 0.01 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)


def generate_communities() -> tuple[csr_array, np.ndarray, np.ndarray, np.ndarray]:
    """Return Â, noisy features, each node's community, and the labelled tenth of the nodes."""
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    edges = np.triu(rng.random((300, 300)) < np.where(y[:, None] == y, 0.06, 0.005), k=1)
    x = rng.normal(size=(300, 8)) + np.eye(3, 8)[y]
    return normalize_adjacency(csr_array(edges | edges.T, dtype=float)), x, y, np.arange(30)


def initialize_weights() -> list[np.ndarray]:
    rng, weights = np.random.default_rng(1), []
    for fan_in, fan_out in (8, 16), (16, 3):
        limit = np.sqrt(6 / (fan_in + fan_out))
        weights += [rng.uniform(-limit, limit, (fan_in, fan_out)), np.zeros(fan_out)]
    return weights


def main() -> None:
    (adj, x, y, train), weights = generate_communities(), initialize_weights()
    moments = [(np.zeros_like(w), np.zeros_like(w)) for w in weights]
    for t in range(1, 101):
        loss, gradients, p = compute_gradients(weights, adj, x, y, train)
        for w, g, (m, v) in zip(weights, gradients, moments, strict=True):
            adam(w, g, m, v, t)
    print(f"loss {loss:.3f}, accuracy on unlabelled nodes {(p.argmax(1) == y)[30:].mean():.2f}")


if __name__ == "__main__":
    main()
