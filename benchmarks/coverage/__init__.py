"""How often the 95% interval holds the delivered model's true error, and what the paired test finds.

python -m benchmarks.coverage [DATA_SETS] [CASE...]

With COVERAGE_CACHE=FOLDER the fits are kept, so that a change to the statistics can be tried in minutes.
"""
