"""Test vectors: a few successive observations, with the actions that Python gives for them."""

from typing import Any, NamedTuple

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.errors import FaultError
from upslope.policy.export.exported import Exported
from upslope.spaces.nested import NO_LIMIT, assembled, at, leaves

COUNT = 6
DRIFT = 0.02  # of a reading's range, from one to the next, so that a memory sees no wild jump


class Example(NamedTuple):
    """Each is flat, in the order of its space's leaves."""

    observation: NumpyArray
    baseline_action: NumpyArray
    action: NumpyArray


def examples(policy: Exported, dtype: Any) -> list[Example]:
    """Within the trained ranges, and held exactly by `dtype`. Every option is allowed."""
    seen, actions, rng = policy.observations, policy.actions, np.random.default_rng(0)
    low, high = (end[-seen.layout.frame_size :].astype(float) for end in seen.limits())
    if policy.guards:
        for end, trained in zip((low, high), policy.guards.trained, strict=True):
            end[seen.real_entries] = np.where(abs(trained) < NO_LIMIT, trained, end[seen.real_entries])
    middle = np.clip(0, low, high)
    low, high = np.where(np.isfinite(low), low, middle - 1), np.where(np.isfinite(high), high, middle + 1)
    fallback = actions.centres.astype(np.float32)
    mask = np.ones(actions.options, bool) if policy.needs_mask else None
    found, shares = [], rng.uniform(0.3, 0.7, len(low))
    for _ in range(COUNT):
        shares += rng.uniform(-DRIFT, DRIFT, len(low))
        frame = low + shares * (high - low) + seen.offsets
        frame[seen.mask_entries] = 1
        values = {}
        for part, span in seen.spans():
            value = frame[span] if part.starts is None else part.starts + rng.integers(np.asarray(part.counts))
            values[part.path] = (value.astype(dtype) if part.starts is None else value).reshape(part.space.shape)
        if policy.is_correction:
            values[1,] = fallback
        obs = assembled(seen.space, values)
        try:
            action = policy.answer(obs, mask, fallback)
        except FaultError:
            break
        own = obs[0] if policy.is_correction else obs
        found.append(Example(_flat(own, policy.observation_space), fallback, _flat(action, actions.space)))
    return found


def _flat(member: Any, space: Any) -> NumpyArray:
    return np.concatenate([np.ravel(at(member, path)) for path, _ in leaves(space)], dtype=float)
