"""Run a study, with tracking or without."""
