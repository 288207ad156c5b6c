"""The core: splits, spaces, fits and searches, from plain values to frozen records."""
