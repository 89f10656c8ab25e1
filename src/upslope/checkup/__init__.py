"""`upslope.check`: a report on an environment before any training."""
