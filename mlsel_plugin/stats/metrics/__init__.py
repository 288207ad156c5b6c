"""Score a model's predictions."""
