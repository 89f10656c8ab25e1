"""Summaries of a few runs, after Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".

Scores are arrays of [environments, seeds]. A failed run scores minus infinity, so it ranks below every other.
The estimates also take leading axes, such as the points of a curve.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # which imports a subpackage only when it is first used

from upslope.common.arrays import NumpyArray

LEVEL = 0.05  # intervals are 95%, and verdicts are wrong at most this often when agents are equal
RESAMPLES = 10_000
PERMUTATIONS = 20_000
BATCH = 1_000  # resamples or permutations in memory at once


class Estimate(NamedTuple):
    """A value and its interval, which is NaN if there was only one seed."""

    value: NumpyArray
    low: NumpyArray
    high: NumpyArray


def iqm(scores: NumpyArray) -> NumpyArray:
    """The interquartile mean over the last axis: the mean of what is left without the lowest and highest quarters."""
    return scipy.stats.trim_mean(scores, 0.25, axis=-1)


def iqm_estimate(scores: NumpyArray, resamples: int = RESAMPLES) -> Estimate:
    """The IQM of all runs."""

    def pooled_iqm(*by_env: NumpyArray, axis: int) -> NumpyArray:
        return iqm(np.concatenate(by_env, axis))

    return _stratified_bootstrap(pooled_iqm, [scores], resamples)


def improvement(ours: NumpyArray, theirs: NumpyArray, resamples: int = RESAMPLES) -> Estimate:
    """The chance that a run of ours beats one of theirs, on an environment chosen at random. A tie counts half."""
    envs, seeds = ours.shape[-2:]

    def chance(*by_env: NumpyArray, axis: int) -> NumpyArray:
        ranks = _centred_ranks(np.stack(by_env[:envs]), np.stack(by_env[envs:]))
        return 0.5 + ranks[..., :seeds].sum(axis).mean(0) / seeds**2  # Mann and Whitney's U, over the number of pairs

    return _stratified_bootstrap(chance, [ours, theirs], resamples)


def p_value(ours: NumpyArray, theirs: NumpyArray) -> float:
    """How often shuffling the two agents' runs, within each environment, takes `improvement` as far from a half.

    With one environment this is the two-sided Mann-Whitney test.
    """
    seeds = ours.shape[-1]

    def lead(*by_env: NumpyArray, axis: int) -> NumpyArray:
        return np.abs(np.sum([ranks[..., :seeds].sum(axis) for ranks in by_env], axis=0))

    test = scipy.stats.permutation_test(
        tuple(_centred_ranks(ours, theirs)),
        lead,
        permutation_type="pairings",  # which shuffles each environment's runs by themselves
        alternative="greater",
        n_resamples=PERMUTATIONS,
        batch=BATCH,
        rng=0,
    )
    return float(test.pvalue)


def least_p_value(seeds: int) -> float:
    """The p-value on one environment, if every run of one agent beats every run of the other."""
    return float(2 / scipy.special.comb(2 * seeds, seeds))


def holm(p_values: list[float]) -> list[float]:
    """Raised so that the chance of any false verdict among all of them stays under the level. SciPy lacks this."""
    adjusted = np.empty(len(p_values))
    raised = np.sort(p_values) * np.arange(len(p_values), 0, -1)
    adjusted[np.argsort(p_values)] = np.maximum.accumulate(raised).clip(max=1)
    return adjusted.tolist()


def normalised(scores: NumpyArray) -> NumpyArray:
    """[agents, environments, seeds], with each environment's worst finished run at 0 and its best at 1."""
    result = scores.copy()
    for runs in result.swapaxes(0, 1):
        finished = np.isfinite(runs)
        if finished.any():
            runs[finished] = (runs[finished] - runs[finished].min()) / (np.ptp(runs[finished]) or 1)
    return result


def tail(environments: int, seeds: int) -> float:
    """The share of resamples beyond each end of an interval.

    The plain 2.5% is too narrow for a few seeds, as a normal interval is narrower than Student's. This widens it by
    that same ratio: the expanded percentile interval.
    """
    student = scipy.stats.t.ppf(LEVEL / 2, environments * (seeds - 1))
    return float(scipy.stats.norm.cdf(student * np.sqrt(seeds / (seeds - 1))))


def _centred_ranks(ours: NumpyArray, theirs: NumpyArray) -> NumpyArray:
    """Of our runs and then theirs, along the last axis, less the mean rank."""
    return scipy.stats.rankdata(np.concatenate([ours, theirs], -1), axis=-1) - (ours.shape[-1] + 0.5)


def _stratified_bootstrap(statistic: Callable[..., NumpyArray], agents: list[NumpyArray], resamples: int) -> Estimate:
    """Draws seeds afresh for each agent and environment. `statistic` is given one array for each of those."""
    envs, seeds = agents[0].shape[-2:]
    strata = [scores[..., env, :] for scores in agents for env in range(envs)]
    value = statistic(*strata, axis=-1)
    if seeds == 1:
        return Estimate(value, np.full_like(value, np.nan), np.full_like(value, np.nan))
    # SciPy's own interval interpolates, which between failed runs gives NaN and a warning.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        drawn = scipy.stats.bootstrap(
            strata, statistic, n_resamples=resamples, batch=BATCH, axis=-1, method="percentile", rng=0
        ).bootstrap_distribution
    share = tail(envs, seeds)
    low, high = np.quantile(drawn, [share, 1 - share], axis=-1, method="nearest")
    return Estimate(value, low, high)
