"""Divide rows into training, validation and test rows."""
