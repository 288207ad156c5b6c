"""Check a logged study against itself, against its runs and against its data."""
