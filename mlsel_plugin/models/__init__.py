"""Classes that can end up in a delivered model.

They are saved with the model, by value, so they import only NumPy, SciPy, pandas and scikit-learn.
"""
