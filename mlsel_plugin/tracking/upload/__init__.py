"""Send a study's runs, artifacts and model to its store."""
