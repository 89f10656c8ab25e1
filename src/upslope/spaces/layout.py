"""How an observation lies in one vector."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from upslope.common.arrays import Array, library
from upslope.nn.layers import Beside, Differences, Network, OneHot, Scale, Sizes, forward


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

    def measurements(self, obs: Array) -> Array:
        """The numbers that `features` standardises."""
        frames = obs.reshape(*obs.shape[:-1], self.history, self.frame_size)
        reals = frames[..., self.pixels : self.pixels + self.reals]
        return forward(self._differences(), reals.reshape(*obs.shape[:-1], self.history * self.reals))

    def newest_images(self, obs: Array) -> list[Array]:
        ends = itertools.accumulate(map(math.prod, self.images), initial=0)
        return [self.newest(obs)[..., first:last] for first, last in itertools.pairwise(ends)]

    def features(self, standardise: Network = (), image_scales: Sequence[Any] = ()) -> Network:
        """The layers from an observation to a network's input: pixels in 0 to 1, the reals, then one-hot codes.

        Without a layer for each in `image_scales`, images are divided by their declared limits.
        """
        scales = image_scales or [Scale(np.float32(1 / top)) for top in self.brightest]
        parts: list[tuple[int, Network]] = [
            (math.prod(shape), (scale,)) for shape, scale in zip(self.images, scales, strict=True)
        ]
        if self.reals:
            parts.append((self.reals, (*self._differences(), *standardise)))
        if self.categories:
            parts.append((len(self.categories), (OneHot(Sizes(self.categories * self.history)),)))
        widths, networks = zip(*parts, strict=True)
        return networks[0] if len(parts) == 1 else (Beside(Sizes((self.history, *widths)), networks),)

    @property
    def feature_size(self) -> int:
        return self.history * (self.pixels + self.reals + sum(self.categories))

    def _differences(self) -> Network:
        # Successive readings of a sensor are nearly equal, and what they say of its speed would be lost in the noise.
        return (Differences(Sizes((self.reals,))),) if self.history > 1 else ()
