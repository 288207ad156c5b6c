"""Read a study file."""
