"""Finite MDPs, solved exactly. Nothing here imports JAX until an MDP is used as an environment."""

from upslope.tabular.evaluation import PolicyValues, evaluate
from upslope.tabular.gradient import PolicyGradient, policy_gradient, visits
from upslope.tabular.mdp import MDP
from upslope.tabular.solution import Solution
from upslope.tabular.solving import METHODS, solve

__all__ = [
    "MDP",
    "METHODS",
    "PolicyGradient",
    "PolicyValues",
    "Solution",
    "evaluate",
    "policy_gradient",
    "solve",
    "visits",
]
