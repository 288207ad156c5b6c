"""What MLflow loads through its entry points."""
