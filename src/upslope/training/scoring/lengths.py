"""How long training's episodes are, which tells evaluation how long to wait for one to end."""

import numpy as np

from upslope.common.arrays import Array
from upslope.evaluation.evaluation import CAP_KEY, EPISODE_CAP, LARGEST_CAP, episode_cap, time_limit
from upslope.training.builder import RunBuilder
from upslope.training.drivers.stepping import SteppingDriver
from upslope.training.run import Run

LOOK_EVERY = 2_000  # steps of each environment


def cap_record(longest: int) -> dict[str, int]:
    """What a policy's origin holds of its longest training episode. It is nothing if none has ended."""
    return {CAP_KEY: min(max(EPISODE_CAP, 2 * longest), LARGEST_CAP)} if longest else {}


class Lengths:
    """Finds the longest episode by looking at the environments now and then, so that the drivers pay nothing for it.

    Short episodes that follow a long one before the next look are counted as part of it, so it never finds too little.
    """

    def __init__(self, builder: RunBuilder, past: Run | None) -> None:
        self._builder, self._count = builder, builder.plan.num_envs
        envs = builder.driver.vector_env.members if isinstance(builder.driver, SteppingDriver) else [builder.first]
        limit = time_limit(envs[0]) if envs else None
        self._longest = max(limit or 0, _longest_so_far(past) if past else 0)
        self.look_every = 0 if limit else LOOK_EVERY * self._count  # steps of the run; a declared limit needs no looks
        self._began = self._beginnings() if self.look_every else np.zeros(self._count, int)

    def look(self) -> None:
        self._longest, self._began = self._longest_by_now(), self._beginnings()

    def record(self) -> dict[str, int]:
        return cap_record(self._longest_by_now())

    def _longest_by_now(self) -> int:
        return max(self._longest, int((self._beginnings() - self._began).max())) if self.look_every else self._longest

    def _beginnings(self) -> Array:
        """The step of each environment at which its episode under way began."""
        driver = self._builder.driver
        return driver.steps // self._count - driver.state().envs.episode_step


def _longest_so_far(past: Run) -> int:
    if cap := episode_cap(past.policy):
        return cap // 2
    episodes = sum(row["episodes"] for row in past.metrics)  # format 1 kept no lengths, but this gives their mean
    return past.steps // episodes if episodes else 0
