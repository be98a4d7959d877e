"""Attributing a prediction to edges, nodes and columns."""
