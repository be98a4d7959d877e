"""The limits beyond which values must be centred before they are cast to float32."""

MAX_OFFSET_RATIO = 1e5  # of values to their spread; float32 then resolves a hundredth of that
# The reader centres a table's column itself, so the model still needs no float64.
MAX_COLUMN_OFFSET_RATIO = 1e4
