"""`upslope.compare`."""

import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from upslope.common import checks
from upslope.errors import UpslopeError
from upslope.policy.controllers import Controller
from upslope.studies.baseline import baseline_results
from upslope.studies.entries import entries
from upslope.studies.results.comparison import Comparison
from upslope.studies.saving.identity import Identity
from upslope.studies.saving.study_folder import as_begun
from upslope.studies.study import MOST_SEEDS, OnRun, studying
from upslope.training.settings.plan import CHECKS


def compare(
    envs: Any,
    agents: Any,
    *,
    seeds: int | Iterable[int] = 8,
    steps: int | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    baseline: Controller | None = None,
    episodes: int = 20,
    cores: int | None = None,
    ray: str | None = None,
    on_run: OnRun | None = None,
    progress: bool = True,
) -> Comparison:
    """Train every agent on every environment with every seed, and say which differences the seeds can show.

    Args:
        envs: An environment as `train` takes it, a list of them, or a dict of them by label.
        agents: A list, or a dict by label, of names, agent objects, or dicts of settings that name an `agent`.
        seeds: How many, counting from 0, or the seeds themselves.
        steps: Every run's budget; on each environment, the largest that any of the agents would usually get.
        out: The study's folder. The same call continues a study in it. Without it nothing is written.
        settings: Changes for every named agent.
        env_args: Keyword arguments for building every environment.
        baseline: Your own controller. Every run starts from it, and it is scored beside the agents, on their episodes.
        episodes: Episodes on which each final policy is scored.
        cores: Runs at a time; one for each core by default.
        ray: `"local"`, `"auto"` or a cluster's address, to run on Ray.
        on_run: Called with each run's result as it finishes.
        progress: Whether to show progress and failures on standard error.
    """
    seeds = _seeds(seeds)
    episodes = checks.whole(1, 1_000_000)("episodes", episodes)
    listed = as_begun(entries(envs, agents, steps, settings, env_args, baseline), out)
    identity = Identity("compare", listed, {"episodes": episodes})
    with studying(identity, seeds, out, cores, ray, progress, on_run) as study:
        if study.folder:
            study.folder.begin()
        # Seed by seed, so that a slow agent's runs are not all left to the end.
        jobs = [job for seed in seeds for entry in listed for job in entry.jobs([seed], episodes)]
        budgets = ", ".join(dict.fromkeys(f"{entry.env} for {entry.plan.steps:,} steps" for entry in listed))
        names = ", ".join(dict.fromkeys(entry.agent for entry in listed))
        study.expected = len(jobs)
        study.progress.say(f"Comparing {names} on {budgets}: {len(jobs):,} runs, {study.engine.cores} at a time.")
        scored = [] if baseline is None else baseline_results(baseline, listed, seeds, episodes)
        comparison = Comparison.of(listed, study.run(jobs) + scored, episodes)
        if study.folder:
            comparison.write(study.folder.path)
    return comparison


def _seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        return list(range(checks.whole(1, MOST_SEEDS)("seeds", seeds)))
    listed = [CHECKS["seed"]("each seed", seed) for seed in itertools.islice(seeds, MOST_SEEDS + 1)]
    if not 1 <= len(listed) <= MOST_SEEDS or len(set(listed)) < len(listed):
        raise UpslopeError(f"seeds must list from 1 to {MOST_SEEDS:,} seeds, each once.")
    return listed
