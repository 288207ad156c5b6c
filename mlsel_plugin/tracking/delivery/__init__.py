"""The delivered model: saving it, logging it and giving it new rows."""
