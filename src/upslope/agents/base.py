"""What every agent provides. An agent never touches an environment: it maps arrays to arrays."""

import abc
import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np

from upslope.agents import sb3_names
from upslope.agents.choice import ACTIONS_TAKEN, suited_agent
from upslope.agents.settings import setting
from upslope.common.arrays import Array, NumpyArray, Scalar, Tree
from upslope.common.checks import one_of, optional, whole
from upslope.data.hindsight import Goals
from upslope.data.transition import Transition
from upslope.errors import UpslopeError, unknown
from upslope.nn import pytrees  # noqa: F401
from upslope.nn.actuation import Actuation
from upslope.nn.layers import Heads
from upslope.spaces.actions import Actions
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.observations import Observations


class Task(NamedTuple):
    """All that an agent is told about the job."""

    observations: Observations
    actions: Actions  # it has `reals` continuous entries, and discrete `choices` with `options` options in all
    num_envs: int  # the copies of the environment
    steps: int  # the budget
    actuation: Actuation | None = None  # between its outputs and the plant; only a learnt model need know of it
    limits: NumpyArray | None = None  # [least and most, real readings], in the environment's units
    goals: Goals | None = None  # if its observations hold one, and it can give the reward for any other
    is_one_of_many: bool = False  # runs that share the memory

    @classmethod
    def of(
        cls,
        observation_space: Any,
        action_space: Any,
        history: int | None,
        num_envs: int,
        steps: int,
        channels: str | None = None,
    ) -> Task:
        return cls(Observations(observation_space, history, channels), Actions(action_space), num_envs, steps)

    @property
    def layout(self) -> ObservationLayout:
        """How an observation lies in one vector: its `size`, and its `feature_size` once categories are one-hot."""
        return self.observations.layout

    def zeros(self, length: int) -> Transition:
        """A rollout of this many steps, full of zeros."""
        return Transition.zeros(length, self.num_envs, self.layout, self.actions.size, self.actions.options)


class Agent(eqx.Module):
    """A learning algorithm and its settings. All that changes lives in the state that `init` returns."""

    name: ClassVar[str]  # in files, tables and messages
    takes: ClassVar[str] = "continuous"  # its actions: "continuous", "Discrete" or "any"
    usual_steps: ClassVar[int] = 50_000  # the budget, if none is given
    usual_envs: ClassVar[int] = 1  # copies of the environment, likewise
    usual_lags: ClassVar[int] = 8  # past actions in its policy's memory, if that has one
    off_policy: ClassVar[bool] = False  # whether it can learn from actions that it did not choose
    keeps_limits: ClassVar[bool] = False  # by `within`; for any other agent, the rewards are charged for crossing one

    history: int | None = setting(None, optional(whole(1, 1_000)), "Observations seen at once: 1, or 4 for images")
    channels: str | None = setting(
        None, optional(one_of("first", "last")), "Where an image's channels are, first or last: as its shape suggests"
    )

    # An agent gives these as settings or as constants. A type checker accepts both in place of a property.
    if TYPE_CHECKING:

        @property
        def horizon(self) -> int:
            """Steps that each environment takes between calls of `learn`."""

        @property
        def overlap(self) -> bool:
            """Whether to act on the weights from before the latest `learn`, so that the two can run at once."""

    else:
        overlap = False

    # What an agent must provide.

    @abc.abstractmethod
    def init(self, task: Task, rng: np.random.Generator) -> Tree:
        """The first state, as NumPy arrays. Raises UpslopeError if the agent cannot do the task."""

    @abc.abstractmethod
    def behaviour(self, state: Tree) -> Tree:
        """The part of the state that `act` needs."""

    @abc.abstractmethod
    def act(
        self, behaviour: Tree, noise_state: Array, obs: Array, noise: Array, step: int | Array
    ) -> tuple[Array, Array]:
        """Explore, for one environment or a batch of them, on NumPy or JAX arrays.

        Returns an output and the next `noise_state`. The output is the continuous entries, then a score for each
        discrete option, of which the highest that is allowed is taken. `noise_state` is for correlated noise: it has
        the action's shape, and is zero at the start of each episode.
        """

    @abc.abstractmethod
    def learn(self, state: Tree, rollout: Transition, step: Array, key: jax.Array) -> Tree:
        """The state after a rollout; `step` counts the environment steps up to the rollout's end."""

    @abc.abstractmethod
    def heads(self, state: Tree, action_size: int) -> Heads:
        """The policy to deploy, from NumPy or JAX arrays."""

    # What it may provide.

    def draw_noise(self, key: jax.Array, num_envs: int, actions: Actions, step: Array) -> Array:
        """The random numbers for one `act`, with a row for each environment. By default, standard normal ones."""
        return jax.random.normal(key, (num_envs, actions.outputs), np.float32)

    def diagnostics(self, state: Tree) -> dict[str, Array]:
        """Scalars for the metrics file. One that is not finite stops the run."""
        return {}

    def within(self, state: Tree, limits: Array, seen: Array) -> Tree:
        """If it `keeps_limits`, the state with those and the ranges so far, each [least and most, real readings]."""
        return state

    def with_dead_times(self, state: Tree, waits: NumpyArray) -> Tree:
        """The state of NumPy arrays, once it is known for how many steps each action has no effect."""
        return state

    def suited_to(self, task: Task) -> Self:
        """This agent, with whatever settings were left to depend on the task filled in."""
        return self

    def steps_before_update(self, task: Task) -> int:
        """The smallest budget in which the agent learns anything."""
        return self.horizon * task.num_envs

    def blank_size(self, task: Task) -> int:
        """At least how many zeros `init` makes, if settings can make that huge. It guards against a damaged file."""
        return 0

    # Its settings.

    # Equinox wraps each method it looks up in a new module, which takes longer than acting does.
    __getattribute__ = object.__getattribute__

    def __new__(cls, *positional: Any, **settings: Any) -> Self:
        if positional:
            raise UpslopeError(f"Give settings by name, as in {cls.__name__}(discount=0.98).")
        cls.check_names(settings)
        return super().__new__(cls)

    @classmethod
    def check_names(cls, names: Iterable[str], also: Iterable[str] = ()) -> None:
        """Raises UpslopeError unless each name is a setting of this agent, or is in `also`."""
        cls._require_complete()
        known = [*(field.name for field in dataclasses.fields(cls)), *also]
        for name in names:
            if name not in known and name in sb3_names.OURS:
                raise UpslopeError(f"Unknown {cls.name} setting {name!r}. {sb3_names.counterpart(name, known)}")
            if name not in known:
                raise unknown(f"{cls.name} setting", name, known)

    @classmethod
    def _require_complete(cls) -> None:
        name = getattr(cls, "name", None)
        if not (isinstance(name, str) and name and name.isprintable()):
            raise UpslopeError(f'{cls.__name__} needs a name for files and tables. Add name = "my-agent" to the class.')
        if not hasattr(cls, "horizon"):
            raise UpslopeError(
                f"{cls.__name__} needs a horizon, the steps between calls of learn. Add horizon = 32 to the class, "
                f"or declare it as a setting."
            )
        if cls.takes not in ACTIONS_TAKEN:
            raise unknown(f"kind of action in {cls.__name__}.takes:", cls.takes, ACTIONS_TAKEN)
        if cls.__abstractmethods__:
            raise UpslopeError(f"{cls.__name__} must define {', '.join(sorted(cls.__abstractmethods__))}.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if check := field.metadata.get("check"):
                object.__setattr__(self, field.name, check(field.name, getattr(self, field.name)))

    def settings(self) -> Mapping[str, Any]:
        """Every setting's value, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def with_defaults(self, **defaults: Any) -> Self:
        """This agent, with `defaults` in place of those of its settings that are None."""
        missing = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **missing)

    def ready_for(self, task: Task) -> Self:
        """This agent with every setting filled in, unless it cannot do the task."""
        if not ACTIONS_TAKEN[self.takes](task.actions):
            raise UpslopeError(
                f"{self.name} needs {self.takes} actions, but the action space is {task.actions.space}. "
                f"Use {suited_agent(task.observations, task.actions)}."
            )
        found = set(task.observations.channels) if task.layout.images else set()
        channels = found.pop() if len(found) == 1 else None  # one setting cannot describe images that differ
        agent = self.with_defaults(history=task.layout.history, channels=channels).suited_to(task)
        least = agent.steps_before_update(task)
        if task.steps < least:
            raise UpslopeError(
                f"A budget of {task.steps:,} steps is too small: with these settings {self.name} makes its first "
                f"update at step {least:,}."
            )
        return agent


class ModelAgent(Agent):
    """An agent that learns from a compiled environment's own derivatives.

    Each rollout reaches `learn` with one more extra, NOISE_GRADIENT: the derivative of `objective` with respect to
    each step's noise, through the dynamics and through the policy's later actions.
    """

    @abc.abstractmethod
    def objective(self, state: Tree, rollout: Transition) -> Array:
        """A number to be raised. Its derivatives with respect to rewards and observations are what count."""

    @abc.abstractmethod
    def gradient_decay(self) -> Scalar:
        """What a derivative is multiplied by for each step that it goes back."""
