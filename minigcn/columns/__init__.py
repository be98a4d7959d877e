"""Typed columns, and their encoding as features. It imports only NumPy."""
