"""ONNX export and inference. Imported lazily, since it needs the onnx extra."""
