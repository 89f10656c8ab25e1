"""The user's own controller: starting from it, correcting it, and judging a policy against it."""
