"""The record of a study, and what is concluded from it."""
