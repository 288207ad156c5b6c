"""Rows: reading, checking and fingerprinting them."""
