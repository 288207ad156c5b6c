"""Reach a tracking store and its artifacts."""
