"""Agents that take the policy gradient through a model of the plant: the simulator itself, or a learnt one."""
