"""The record of a study: plain data from which every conclusion is drawn."""
