"""What a policy carries from one step of an episode to the next.

An agent's observation is the memory's state, then the newest frame. A memory is written once, in array code against
`library(x)` with any leading batch axes, and so serves training, the Python policy and both exports. `nn.symbolic`
lists the operations that the exports can print.
"""

from typing import NamedTuple, Protocol

from upslope.common.arrays import Array, library


class Memory(Protocol):
    @property
    def size(self) -> int:
        """How many numbers its state has."""

    def initial(self, frame: Array) -> Array:
        """The state as an episode opens with this frame."""

    def step(self, obs: Array, action: Array) -> Array:
        """The next state. `obs` is the state and then the frame, and `action` is what the agent chose on seeing it."""


class FrameStack(NamedTuple):
    """The frames before the newest, oldest first. An episode's first frame stands in for those before it."""

    frames: int
    frame_size: int

    @property
    def size(self) -> int:
        return self.frames * self.frame_size

    def initial(self, frame: Array) -> Array:
        return library(frame).concatenate([frame] * self.frames, -1)

    def step(self, obs: Array, action: Array) -> Array:
        return obs[..., self.frame_size :]
