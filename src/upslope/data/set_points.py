"""What a reward asks of the readings, such as that some follow others, judged from steps of random actions."""

import itertools

import numpy as np

from upslope.common.arrays import NumpyArray

STANDS_STILL = 0.95  # the share of steps in which a set point, or any other input from outside, does not change
UNEXPLAINED = 0.05  # the most of the rewards' variance that the errors and the actions may leave
ROUGHLY = 4.0  # times that, which lets a square stand for an absolute value
ROUNDING = 1e-4  # of that variance; less is not worth explaining
WORTHWHILE = 0.85  # the most of what was unexplained that a further pair may leave


def standing_still(before: NumpyArray, after: NumpyArray) -> NumpyArray:
    return (before == after).mean(0) >= STANDS_STILL


def is_quadratic(before: NumpyArray, actions: NumpyArray, after: NumpyArray, rewards: NumpyArray) -> bool:
    """Whether the rewards are about those of a regulator: sums of squares, around any fixed values."""
    signals = np.column_stack([before, actions, after])
    signals -= signals.mean(0)
    return _unexplained(rewards, signals, signals**2) < ROUGHLY * UNEXPLAINED * float(rewards.var())


def _unexplained(rewards: NumpyArray, *columns: NumpyArray) -> float:
    x = np.column_stack([np.ones(len(rewards)), *columns])
    x /= np.where(x.any(0), abs(x).max(0), 1)
    return float(((rewards - x @ np.linalg.lstsq(x, rewards)[0]) ** 2).mean() + ROUNDING * rewards.var())


def find(before: NumpyArray, actions: NumpyArray, after: NumpyArray, rewards: NumpyArray) -> dict[int, int]:
    """Each reading's set point, or nothing unless their errors account for the rewards. Arguments have a row a step."""
    still = standing_still(before, after)
    candidates = set(itertools.product(np.flatnonzero(~still).tolist(), np.flatnonzero(still).tolist()))

    def unexplained(pairs: dict[int, int], set_points: NumpyArray = before) -> float:
        errors = abs(after[:, list(pairs)] - set_points[:, list(pairs.values())])
        return _unexplained(rewards, actions, actions**2, errors, errors**2, np.sqrt(errors))

    track: dict[int, int] = {}
    while candidates:
        found, wanted = min(sorted(candidates), key=lambda pair: unexplained(track | dict([pair])))
        if unexplained(track | {found: wanted}) >= WORTHWHILE * unexplained(track):
            break
        track[found] = wanted
        candidates = {pair for pair in candidates if pair[0] != found}
    # A reading that merely should be small can seem to follow any small constant, but then its mean does as well.
    unmoved = np.broadcast_to(before.mean(0), before.shape)
    accounted_for = unexplained(track) < min(UNEXPLAINED * rewards.var(), unexplained(track, unmoved) / 2)
    return dict(sorted(track.items())) if accounted_for else {}
