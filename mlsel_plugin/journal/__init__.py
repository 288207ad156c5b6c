"""The local journal, which holds a study until MLflow has it."""
