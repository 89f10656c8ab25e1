"""Scoring a policy on whole episodes."""
