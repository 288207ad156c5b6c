"""A checked study, and the jobs and outcomes that it is run with."""
