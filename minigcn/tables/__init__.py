"""From tables to a graph. The entry point is `reader.read_tables`; see docs/tables.md."""
