"""Debugging tools: the tape as a table or diagram, anomaly detection and gradient checking."""
