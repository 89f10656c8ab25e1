"""`upslope.tune`.

The search keeps no state of its own on disk. Its sampler is seeded and is told results in a fixed order, so a study
that starts again asks for the same runs, and finds the finished ones in its folder. If a run that had failed then
succeeds, the search goes on from there as if it had never failed.
"""

import ast
import importlib.util
import math
import os
import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from upslope.agents.base import Agent
from upslope.common import checks
from upslope.errors import UpslopeError
from upslope.policy.controllers import Controller
from upslope.studies import search_spaces
from upslope.studies.entries import Entry, entries
from upslope.studies.results.comparison import Comparison
from upslope.studies.results.tuned import DEFAULTS, TUNED, Trial, Tuned
from upslope.studies.saving.identity import Identity
from upslope.studies.saving.study_folder import as_begun
from upslope.studies.search_spaces import Domain
from upslope.studies.study import MOST_SEEDS, OnRun, Study, studying

FIRST_SEARCH_SEED = 10_000  # far from the check's, and from those that a user will try next
LEAST_AT_ONCE = 4  # trials in a round
RANDOM_TRIALS = 8  # before the sampler begins to use results


def tune(
    env: Any,
    agent: Agent | type[Agent] | str | None = None,
    *,
    trials: int = 24,
    seeds: int = 3,
    check_seeds: int = 8,
    steps: int | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    space: Mapping[str, Domain] | None = None,
    env_args: Mapping[str, Any] | None = None,
    baseline: Controller | None = None,
    episodes: int = 20,
    seed: int = 0,
    cores: int | None = None,
    ray: str | None = None,
    on_run: OnRun | None = None,
    progress: bool = True,
) -> Tuned:
    """Search for better settings, and check the best against the defaults on seeds that the search never saw.

    Args:
        env: As for `train`.
        agent: A name, a class or an object, whose settings are the defaults to beat.
        trials: Candidates to try.
        seeds: Runs for each. A candidate is pruned once its mean so far is below the median of the finished ones.
        check_seeds: Runs of the winner, and of the defaults, in the final check.
        settings: Changes to a named agent's settings. The usual search leaves these alone.
        space: What to search in place of the usual: by setting, a range `(low, high)` or a list of choices.
        baseline: Your own controller, which every run starts from.
        seed: Fixes the search's choices.

    The rest are as for `compare`.
    """
    if not importlib.util.find_spec("optuna"):
        raise UpslopeError("Tuning needs a package that is missing: pip install optuna")
    trials = checks.whole(1, 10_000)("trials", trials)
    seeds = checks.whole(1, MOST_SEEDS)("seeds", seeds)
    fresh = range(checks.whole(1, MOST_SEEDS)("check_seeds", check_seeds))
    episodes = checks.whole(1, 1_000_000)("episodes", episodes)
    seed = checks.whole(0)("seed", seed)
    [base] = as_begun(entries([env], {DEFAULTS: agent}, steps, settings, env_args, baseline), out)
    ready = base.plan.agent.ready_for(base.task)
    usual = None if space else search_spaces.usual_space(ready, settings or {})
    space = search_spaces.checked_space(ready, space) if space else usual
    if not space:
        raise UpslopeError(f"No setting of {ready.name} is left to search. Name some with --search or space=.")
    searched = f"the usual, over {', '.join(usual)}" if usual else repr(space)
    terms = {"search space": searched, "episodes": episodes, "seeds": [seed, seeds, len(fresh)]}
    identity = Identity("tune", [base], terms, usual)
    with studying(identity, list(range(trials)), out, cores, ray, progress, on_run) as study, _quiet_optuna():
        at_once = max(LEAST_AT_ONCE, min(study.engine.cores, trials // 3))  # in rounds, so that the search can learn
        if study.folder:
            began = study.folder.begin(at_once=at_once, usual_space=repr(usual))
            at_once = began["at_once"]
            if usual:  # its ranges may have been others then
                space = ast.literal_eval(began["usual_space"])
        study.expected = trials * seeds + 2 * len(fresh)
        study.progress.say(
            f"Tuning {ready.name} on {base.env}: {trials:,} trials of up to {seeds} runs of {base.plan.steps:,} steps, "
            f"over {', '.join(space)}."
        )
        search = _Search(study, base, space, seeds, episodes, seed)
        tried: list[Trial] = []
        while len(tried) < trials:
            tried += search.round(min(at_once, trials - len(tried)))
        best = max((trial for trial in tried if trial.state == "complete"), key=lambda trial: trial.mean, default=None)
        if best is None:
            raise UpslopeError(f"Every trial failed. The first: {tried[0].error}")
        finalists = [base.changed(TUNED, best.changes), base]
        jobs = [job for one in fresh for entry in finalists for job in entry.jobs([one], episodes)]
        tuned = Tuned.of(finalists[0], best, tried, Comparison.of(finalists, study.run(jobs), episodes))
        if study.folder:
            tuned.write(study.folder.path)
    return tuned


class _Search:
    def __init__(
        self, study: Study, base: Entry, space: Mapping[str, Domain], seeds: int, episodes: int, seed: int
    ) -> None:
        import optuna

        self.study = study
        self.base = base
        self.space = space
        self.seeds = seeds
        self.episodes = episodes
        self.optuna = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
        )

    def round(self, count: int) -> list[Trial]:
        """`count` trials side by side, one seed at a time. All trials meet the same seeds."""
        from optuna.trial import TrialState

        asked = [self.optuna.ask() for _ in range(count)]
        trials = [Trial(one.number, self._suggested(one)) for one in asked]
        for index in range(self.seeds):
            running = [(one, trial) for one, trial in zip(asked, trials, strict=True) if trial.state == "running"]
            candidates = [self.base.changed(f"trial {trial.number}", trial.changes) for _, trial in running]
            jobs = [job for entry in candidates for job in entry.jobs([FIRST_SEARCH_SEED + index], self.episodes)]
            seeds_left = self.seeds - index - 1
            for (one, trial), result in zip(running, self.study.run(jobs), strict=True):
                if result.score is None:
                    trial.state = "failed"
                    trial.error = result.error
                else:
                    trial.scores.append(result.score)
                    trial.capped += bool(result.capped)
                    one.report(statistics.fmean(trial.scores), index)
                    if seeds_left == 0:
                        trial.state = "complete"
                    elif one.should_prune():
                        trial.state = "pruned"
                if trial.state != "running":
                    self.study.expected -= seeds_left
        for one, trial in zip(asked, trials, strict=True):
            if trial.state == "pruned":
                self.optuna.tell(one, state=TrialState.PRUNED)
            else:  # the sampler would ignore a trial that it was told had failed, and so come back to it
                self.optuna.tell(one, trial.mean if trial.state == "complete" else -math.inf)
        return trials

    def _suggested(self, asked: Any) -> dict[str, Any]:
        return {name: search_spaces.suggest(asked, name, domain) for name, domain in self.space.items()}


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    import optuna

    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
