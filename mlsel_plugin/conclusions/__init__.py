"""Estimates, comparisons and warnings, computed from a record."""
