"""A user's code and data: packed for workers, and fingerprinted to notice changes."""
