"""Propose θ, score each, and choose. `procedure.study` is the one algorithm."""
