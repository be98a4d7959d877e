"""Predicting from a database of linked tables, by as-of aggregates along its foreign keys."""
