"""The journal, and everything that talks to MLflow."""
