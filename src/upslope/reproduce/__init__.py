"""The experiments of Silver et al., "Deterministic Policy Gradient Algorithms" (ICML 2014).

curves.csv holds the points of that paper's three figures, and is its authors' data.
"""
