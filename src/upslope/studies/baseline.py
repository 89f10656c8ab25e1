"""A baseline's own row in a comparison."""

from upslope.errors import UpslopeError
from upslope.evaluation.evaluation import score
from upslope.policy.controllers import Controller
from upslope.studies.entries import Entry
from upslope.studies.execution.jobs import BASELINE, Result


def baseline_results(baseline: Controller, entries: list[Entry], seeds: list[int], episodes: int) -> list[Result]:
    """One for each environment and seed, from the episodes on which that seed's policies are scored."""
    if any(entry.agent == BASELINE for entry in entries):
        raise UpslopeError(f"With a baseline, no agent may have the label {BASELINE!r}.")
    results = []
    for entry in {entry.env: entry for entry in entries}.values():
        with entry.source.varying(entry.plan.vary).opened() as env:
            for seed in seeds:
                found = score(baseline, env, episodes, seed)
                curve = [(steps, 0.0, found.mean) for steps in (0, entry.plan.steps)]
                results.append(Result(entry.env, BASELINE, seed, "", found.mean, episodes, found.capped, curve))
    return results
