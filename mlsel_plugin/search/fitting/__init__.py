"""Fit one model and score it: the work that a worker does."""
