"""Running an exported model on raw rows, with only NumPy and onnxruntime."""

from minigcn.runtime.recommender import recommend
from minigcn.runtime.rows import predict_rows, read_rows
from minigcn.runtime.session import open_session as open_model, predict
from minigcn.runtime.stored_graph import StoredGraph

__all__ = ["StoredGraph", "open_model", "predict", "predict_rows", "read_rows", "recommend"]
