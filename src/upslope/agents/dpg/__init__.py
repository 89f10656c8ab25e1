"""The algorithms of Silver et al., "Deterministic Policy Gradient Algorithms" (ICML 2014)."""
