"""A log of a plant under its PID, with a dither, as an engineer would record one."""

import numpy as np
import pandas as pd

import upslope

STEPS, DITHER = 20_000, 0.05  # the dither's deviation, as a share of each action's range


def recorded(env, pid, reset_pid, seed):
    """With the columns `episode`, `y0`, `y1` and so on, and `u0` and so on. It has no reward."""
    rng, space, rows = np.random.default_rng(seed), env.action_space, []
    episode = 0
    while len(rows) < STEPS:
        episode += 1
        obs, ended = env.reset(seed=int(rng.integers(2**31)))[0], False
        reset_pid()
        while not ended and len(rows) < STEPS:
            dither = DITHER * (space.high - space.low) * rng.standard_normal(space.shape)
            action = np.clip(np.ravel(pid(obs)) + dither, space.low, space.high).astype(np.float32)
            rows.append([episode, *obs, *action])
            obs, _, *ends, _ = env.step(action)
            ended = any(ends)
    return pd.DataFrame(
        rows, columns=["episode", *(f"y{i}" for i in range(len(obs))), *(f"u{i}" for i in range(len(action)))]
    )


def identified(log, env, track):
    space = env.action_space
    limits = {f"u{i}": ends for i, ends in enumerate(zip(space.low.tolist(), space.high.tolist(), strict=True))}
    named = {f"y{found}": f"y{wanted}" for found, wanted in track.items()}
    return upslope.identify(log, actions=list(limits), track=named, limits=limits)
