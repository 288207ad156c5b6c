"""Write to MLflow and read back from it."""
