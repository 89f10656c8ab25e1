"""How an observation lies in one vector."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from upslope.common.arrays import Array, library


@dataclass(frozen=True)
class ObservationLayout:
    """The last `history` frames, oldest first. A frame is its images' pixels, then reals, then categories."""

    reals: int = 0
    categories: tuple[int, ...] = ()  # how many values each has; a frame holds its index
    images: tuple[tuple[int, int, int], ...] = ()  # height, width and channels
    brightest: tuple[int, ...] = ()  # each image's declared limit
    history: int = 1

    @cached_property
    def pixels(self) -> int:
        return sum(map(math.prod, self.images))

    @cached_property
    def frame_size(self) -> int:
        return self.pixels + self.reals + len(self.categories)

    @property
    def size(self) -> int:
        return self.history * self.frame_size

    @property
    def dtype(self) -> Any:
        return np.uint8 if self.pixels == self.frame_size else np.float32

    def first(self, frame: Array) -> Array:
        """The observation that opens an episode: its first frame, repeated."""
        return frame if self.history == 1 else library(frame).concatenate([frame] * self.history, -1)

    def push(self, obs: Array, frame: Array) -> Array:
        return frame if self.history == 1 else library(frame).concatenate([obs[..., self.frame_size :], frame], -1)

    def newest(self, obs: Array) -> Array:
        return obs[..., -self.frame_size :]

    def newest_images(self, obs: Array) -> list[Array]:
        ends = itertools.accumulate(map(math.prod, self.images), initial=0)
        return [self.newest(obs)[..., first:last] for first, last in itertools.pairwise(ends)]

    @property
    def feature_size(self) -> int:
        return self.history * (self.pixels + self.reals + sum(self.categories))
