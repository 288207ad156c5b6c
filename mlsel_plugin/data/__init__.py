"""Read, check and split the rows of a study."""
