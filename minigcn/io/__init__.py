"""File formats and output: model files, atomic writes, CSV and text tables."""
