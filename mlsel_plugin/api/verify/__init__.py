"""Check a logged study against itself, its runs and its data."""
