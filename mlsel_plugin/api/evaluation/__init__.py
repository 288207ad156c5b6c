"""Score delivered models on new labelled rows, and decide whether one should replace another."""
