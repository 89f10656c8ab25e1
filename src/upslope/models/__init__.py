"""Environments made from what an engineer has: a transfer function, equations, an FMU or a log."""
