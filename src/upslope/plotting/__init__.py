"""`upslope.plot`: curves, maps of a policy, and a critic's predictions."""
