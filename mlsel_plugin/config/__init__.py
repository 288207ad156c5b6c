"""Settings from a call or a study file, checked and turned into a plan."""
