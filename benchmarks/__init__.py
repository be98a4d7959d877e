"""Speed and accuracy benchmarks, against PyTorch Geometric. See docs/benchmarks.md."""
