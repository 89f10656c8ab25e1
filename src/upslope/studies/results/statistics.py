"""Summaries of a few runs, after Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".

Scores are arrays of [environments, seeds]. A failed run scores minus infinity, so it ranks below every other.
"""

from typing import NamedTuple

import numpy as np
import scipy.special
import scipy.stats

from upslope.common.arrays import Array

LEVEL = 0.05  # intervals are 95%, and verdicts are wrong at most this often when agents are equal
RESAMPLES, PERMUTATIONS = 10_000, 20_000


class Estimate(NamedTuple):
    """A value and its interval, which is NaN if there was only one seed."""

    value: float
    low: float
    high: float


def iqm(scores: Array) -> Array:
    """The interquartile mean over the last axis: the mean of what is left without the lowest and highest quarters."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def iqm_estimate(scores: Array, resamples: int = RESAMPLES) -> Estimate:
    """The IQM of all runs. The bootstrap is stratified: it draws seeds afresh within each environment."""
    rng = np.random.default_rng(0)
    drawn = np.concatenate([rng.choice(row, (resamples, len(row))) for row in scores], -1)
    return _estimate(iqm(scores.ravel()), iqm(drawn), scores.shape)


def improvement(ours: Array, theirs: Array, resamples: int = RESAMPLES) -> Estimate:
    """The chance that a run of ours beats one of theirs, on an environment chosen at random. A tie counts half."""
    rng, seeds = np.random.default_rng(0), ours.shape[1]
    wins = (ours[:, :, None] > theirs[:, None]) + 0.5 * (ours[:, :, None] == theirs[:, None])
    drawn = np.zeros(resamples)
    for table in wins:
        rows, columns = rng.multinomial(seeds, np.full(seeds, 1 / seeds), (2, resamples))  # how often each is drawn
        drawn += (rows @ table * columns).sum(-1) / wins.size
    return _estimate(wins.mean(), drawn.clip(0, 1), ours.shape)


def p_value(ours: Array, theirs: Array) -> float:
    """How often shuffling the two agents' runs, within each environment, takes `improvement` as far from a half.

    With one environment this is the two-sided Mann-Whitney test.
    """
    rng, seeds = np.random.default_rng(0), ours.shape[1]
    ranks = scipy.stats.rankdata(np.concatenate([ours, theirs], -1), axis=-1) - (seeds + 0.5)
    shuffled = sum(rng.permuted(np.tile(row, (PERMUTATIONS, 1)), axis=-1)[:, :seeds].sum(-1) for row in ranks)
    return float(((np.abs(shuffled) >= abs(ranks[:, :seeds].sum())).sum() + 1) / (PERMUTATIONS + 1))


def least_p_value(environments: int, seeds: int) -> float:
    """The p-value if every run of one agent beats every run of the other."""
    return float(2 * scipy.special.comb(2 * seeds, seeds) ** -float(environments))


def holm(p_values: list[float]) -> list[float]:
    """Raised so that the chance of any false verdict among all of them stays under the level."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(p_values), 0, -1)).clip(max=1)
    return adjusted.tolist()


def normalised(scores: Array) -> Array:
    """[agents, environments, seeds], with each environment's worst finished run at 0 and its best at 1."""
    result = scores.copy()
    for runs in result.swapaxes(0, 1):
        if (finished := np.isfinite(runs)).any():
            runs[finished] = (runs[finished] - runs[finished].min()) / (np.ptp(runs[finished]) or 1)
    return result


def tail(environments: int, seeds: int) -> float:
    """The share of resamples beyond each end of an interval.

    The plain 2.5% is too narrow for a few seeds, as a normal interval is narrower than Student's. This widens it by
    that same ratio: the expanded percentile interval.
    """
    student = scipy.special.stdtrit(environments * (seeds - 1), LEVEL / 2)
    return float(scipy.special.ndtr(student * np.sqrt(seeds / (seeds - 1))))


def _estimate(value: Array, drawn: Array, shape: tuple[int, ...]) -> Estimate:
    if shape[1] == 1:
        return Estimate(float(value), np.nan, np.nan)
    share = tail(*shape)
    low, high = np.quantile(drawn, [share, 1 - share], method="nearest")  # interpolating infinities would give NaN
    return Estimate(float(value), float(low), float(high))
