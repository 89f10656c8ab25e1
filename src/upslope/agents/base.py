"""What every agent provides. An agent never touches an environment: it maps arrays to arrays."""

import abc
import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np

from upslope.errors import UpslopeError, unknown
from upslope.parts.arrays import Array, Tree
from upslope.parts.checks import Check, optional
from upslope.parts.layers import Heads
from upslope.parts.spaces import Actions, Observations
from upslope.parts.transition import Transition


class Task(NamedTuple):
    """All that an agent is told about the job."""

    observations: Observations
    actions: Actions
    num_envs: int
    steps: int


def setting(default: Any, check: Check, meaning: str, *, static: bool = False) -> Any:
    """Declare a setting. Floats are array leaves, so a new value, or a sweep over many, needs no recompile."""
    static = static or not isinstance(default, float)
    return eqx.field(default=default, static=static, kw_only=True, metadata={"check": check, "meaning": meaning})


def by_task(check: Check, meaning: str) -> Any:
    """Declare a float setting whose default is None until `suited_to` fills it in."""
    return eqx.field(default=None, kw_only=True, metadata={"check": optional(check), "meaning": meaning})


class Agent(eqx.Module):
    """A learning algorithm and its settings. All that changes lives in the state that `init` returns."""

    name: ClassVar[str]

    # An agent gives these two as settings or as constants. A type checker accepts both in place of a property.
    if TYPE_CHECKING:

        @property
        def horizon(self) -> int:
            """Steps that each environment takes between calls of `learn`."""

        @property
        def overlap(self) -> bool:
            """Whether to act on the weights from before the latest `learn`, so that the two can run at once."""

    # Equinox wraps each method it looks up in a new module, which takes longer than acting does.
    __getattribute__ = object.__getattribute__

    def __new__(cls, *positional: Any, **settings: Any) -> Self:
        if positional:
            raise UpslopeError(f"Give settings by name, as in {cls.__name__}(discount=0.98).")
        cls.check_names(settings)
        return super().__new__(cls)

    @classmethod
    def check_names(cls, names: Iterable[str], also: Iterable[str] = ()) -> None:
        known = [*(field.name for field in dataclasses.fields(cls)), *also]
        for name in names:
            if name not in known:
                raise unknown(f"{cls.name} setting", name, known)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if check := field.metadata.get("check"):
                object.__setattr__(self, field.name, check(field.name, getattr(self, field.name)))

    def settings(self) -> Mapping[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def suited_to(self, task: Task) -> Self:
        """This agent, with whatever settings were left to depend on the task filled in."""
        return self

    def ready_for(self, task: Task) -> Self:
        agent = self.suited_to(task)
        if task.steps < (least := agent.steps_before_update(task)):
            raise UpslopeError(
                f"A budget of {task.steps:,} steps is too small: with these settings {self.name} makes its first "
                f"update at step {least:,}."
            )
        return agent

    @abc.abstractmethod
    def init(self, task: Task, rng: np.random.Generator) -> Tree:
        """The first state, as NumPy arrays. Raises UpslopeError if the agent cannot do the task."""

    def steps_before_update(self, task: Task) -> int:
        """The smallest budget in which the agent learns anything."""
        return self.horizon * task.num_envs

    @abc.abstractmethod
    def behaviour(self, state: Tree) -> Tree:
        """The part of the state that `act` needs."""

    def randomness(self, key: Array, shape: tuple[int, int]) -> Array:
        """The random numbers for one `act`, given the shape [environments, action size]."""
        return jax.random.normal(key, shape, np.float32)

    @abc.abstractmethod
    def act(self, behaviour: Tree, memory: Array, obs: Array, draws: Array, step: Array) -> tuple[Array, Array]:
        """Actions and the next memory for a row of environments, on NumPy or JAX arrays.

        `memory` has the actions' shape, and is zero at the start of each episode.
        """

    @abc.abstractmethod
    def learn(self, state: Tree, rollout: Transition, step: Array, key: Array) -> Tree:
        """The state after a rollout; `step` counts the environment steps up to the rollout's end."""

    @abc.abstractmethod
    def heads(self, state: Tree, action_size: int) -> Heads:
        """The policy to deploy, from NumPy or JAX arrays."""

    @abc.abstractmethod
    def diagnostics(self, state: Tree) -> dict[str, Array]:
        """Scalars for the metrics file."""
