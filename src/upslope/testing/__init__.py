"""The checks that every built-in agent passes, for an agent of your own. They need no test framework."""

from upslope.testing.contract import CHECKS, check_agent
from upslope.testing.subject import Subject

__all__ = ["CHECKS", "Subject", "check_agent"]
