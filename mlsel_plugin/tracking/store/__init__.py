"""Reach a tracking store, and learn what it can do."""
