"""Scores of a fitted model on labelled data."""
