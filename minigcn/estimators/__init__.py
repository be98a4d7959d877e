"""The scikit-learn interface: options and public methods, over a `FittedModel`."""

# Each estimator's module, which is imported on first use, and its task on the command line.
ESTIMATORS = {
    "NodeClassifier": ("nodes", "node-classification"),
    "NodeRegressor": ("nodes", "node-regression"),
    "EdgeClassifier": ("edges", "edge-classification"),
    "EdgeRegressor": ("edges", "edge-regression"),
    "LinkPredictor": ("links", "link-prediction"),
    "GraphClassifier": ("graphs", "graph-classification"),
    "GraphRegressor": ("graphs", "graph-regression"),
    "NodeEmbedder": ("embedder", "embedding"),
}
