"""A plant that was learnt from a log, as a compiled environment.

An episode is a stretch of the log played again, as in `svg`: the set points, loads and noise are those that really
came, and the model tells only what difference the other actions would have made.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.value_gradient.plant_model import PlantModel, with_other_set_points
from upslope.agents.value_gradient.svg import LARGEST_SAY
from upslope.common.arrays import Array
from upslope.data.units.running import Units
from upslope.envs.base import EnvStep
from upslope.envs.description import Advice, Evidence
from upslope.errors import UpslopeError
from upslope.models.fit import Fit
from upslope.models.shells import CompiledTask
from upslope.models.tracking import Loop
from upslope.policy.policy import Policy
from upslope.spaces.actions import Actions
from upslope.storage import files
from upslope.storage.names import stored_as
from upslope.storage.state import named_arrays
from upslope.training.choosing import FEWEST_STEPS

SUFFIX, KIND = ".safetensors", "model"
WORK = 80_000_000  # the default budget's steps, times the numbers in the model's memory, on which a step's cost depends
# The factor by which an episode's gain may differ from the model's, either way. With less in training, a policy can
# oscillate on the real plant. With more in judging, so does a copy of a tightly tuned PID.
TRAINING_GAIN, JUDGING_GAIN = 1.5, 1.25
SMOOTHING = 0.2
DOUBT = 1.0  # typical rewards that a step costs when the members differ by one deviation of a reading's change
STRAYING = 50.0  # and when a reading is outside its known range by the whole of that range


def require_suffix(path: Path) -> None:
    if path.suffix.lower() != SUFFIX:
        raise UpslopeError(f"A model's file must end in {SUFFIX}, by which commands know it, and {path} does not.")


@stored_as("frames", "applied", "rewards", "low", "high", "trips")
class Steps(NamedTuple):
    """The log's rows, one after another."""

    frames: Array
    applied: Array  # in ±1
    rewards: Array
    low: Array  # the range of each reading that the log shows to be safe
    high: Array
    trips: Array  # [below and above, readings]: the levels at which an episode ends


@stored_as("members", "rows", "obs", "run_in")
class Part(NamedTuple):
    """Some models, and the places in the log at which their episodes may begin."""

    members: PlantModel  # its networks are stacked, and have no optimiser
    rows: Array
    obs: Array  # the model's memory and frame there
    run_in: Array  # steps from there that are not scored


class Replaying(NamedTuple):
    row: Array
    run_in: Array
    member: Array
    gain: Array
    real: Array  # the model's memory and frame, as they were in the log
    imagined: Array
    reward: Array  # of the step just taken, if the log has rewards
    doubt: Array  # in typical rewards
    tripped: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Findings:
    """What is no part of the dynamics."""

    fit: Fit
    controller: Policy | None  # a copy of the one that made the log
    training: Part  # other members than those that judge, on the rows that all learnt from
    independent: int  # held-out episodes that share no row
    logged_return: float | None  # of a held-out episode


class LearntPlant(CompiledTask):
    """What `identify` returns. Printing it gives the fit, and any reason to doubt it."""

    units: Units
    steps: Steps
    part: Part  # rows that no member learnt from, so that every score is on those
    has_rewards: bool = eqx.field(static=True)
    findings: Findings = eqx.field(static=True)
    is_for_training: bool = eqx.field(static=True, default=False)

    def __repr__(self) -> str:
        return f"{self.fit}\nA policy for it reads, in this order: {', '.join(self.observation_names)}."

    @property
    def fit(self) -> Fit:
        """How well it foretells the part of the log that was held out."""
        return self.findings.fit

    @property
    def controller(self) -> Policy | None:
        """A copy of the controller that made the log, without its dither. It is the baseline of a run on this plant."""
        return self.findings.controller

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file of arrays and JSON, with the log's rows in it. Any command takes that as its environment."""
        require_suffix(path := Path(path).expanduser())
        filters, findings = self.units.layout.filters, self.findings
        assert filters is not None
        arrays = {"units": self.units, "log": self.steps, "training": findings.training, "held_out": self.part}
        document = {
            "tracking": dataclasses.asdict(self.tracking),
            "lags": filters.lags,
            "has_rewards": self.has_rewards,
            "fit": dataclasses.asdict(self.fit),
            "independent": findings.independent,
            "logged_return": findings.logged_return,
            "controller": findings.controller and findings.controller.document(),
            "arrays": named_arrays(arrays),
        }
        files.write(path, KIND, document)

    def advice(self) -> Advice:
        findings = self.findings
        training = dataclasses.replace(self, part=findings.training, is_for_training=True)
        evidence = Evidence(findings.independent, findings.logged_return, " ".join(self.fit.doubts))
        steps = max(FEWEST_STEPS["apg"], int(float(f"{WORK / self.units.layout.size:.1g}")))
        filters = self.units.layout.filters
        assert filters is not None
        for_apg = {"memory": filters.lags, "smoothing": SMOOTHING, "largest_say": LARGEST_SAY}
        return Advice(super().advice().track, steps, self.controller, training, evidence, for_apg)

    def begin(self, key: jax.Array) -> tuple[Replaying, Array]:
        uniform = jax.random.uniform(key, (3 + self.units.layout.reals,), np.float32)
        (place, member, gain), shifts = uniform[:3], 2 * uniform[3:] - 1
        members = len(self.part.members.dynamics.network[0].bias)
        start, zero = (place * len(self.part.rows)).astype(np.int32), jnp.zeros((), np.float32)
        row, obs, run_in = (jnp.asarray(each)[start] for each in self.part[1:])
        gain = (TRAINING_GAIN if self.is_for_training else JUDGING_GAIN) ** (2 * gain - 1)
        imagined = with_other_set_points(obs, self.units, shifts) if self.is_for_training else obs
        plant = Replaying(row, run_in, (member * members).astype(np.int32), gain, obs, imagined, zero, zero, zero > 0)
        return plant, self.units.layout.newest(imagined)

    def move(self, plant: Replaying, inputs: Array) -> tuple[Replaying, Array]:
        model, units, layout, actions = self.part.members, self.units, self.units.layout, Actions(self.action_space)
        steps: Any = jax.tree.map(jnp.asarray, self.steps)
        applied = ((inputs - actions.centres) / actions.half_ranges).astype(np.float32)
        logged, next_frame = steps.applied[plant.row], steps.frames[plant.row + 1]
        real_causes = model.causes(units, plant.real, logged)
        causes = jnp.stack([model.causes_at_gain(units, plant.imagined, applied, real_causes, plant.gain), real_causes])
        changes = jax.vmap(lambda network: model.change(network, causes, layout))(model.dynamics.network)
        differences = changes[:, 0] - changes[:, 1]  # for each member, what the other actions change
        frame = layout.newest(plant.imagined) - layout.newest(plant.real) + next_frame + differences[plant.member]
        real, imagined = layout.push(plant.real, logged, next_frame), layout.push(plant.imagined, applied, frame)

        reward = steps.rewards[plant.row]
        if self.has_rewards:
            both = map(jnp.stack, ((plant.imagined, plant.real), (applied, logged), (imagined, real)))
            arguments = tuple(both)
            paid = jax.vmap(lambda network: model.paid(network, units, *arguments))(model.reward.network)[plant.member]
            reward += paid[0] - paid[1]
        spread = jnp.sqrt(model.changes.variance)
        disagreement = abs(differences - differences.mean(0, keepdims=True)).mean(0) / jnp.where(spread > 0, spread, 1)
        low, high = jnp.minimum(steps.low, next_frame), jnp.maximum(steps.high, next_frame)  # the plant did go there
        outside = jnp.maximum(jnp.maximum(low - frame, frame - high), 0) / (steps.high - steps.low)
        doubt = DOUBT * disagreement.mean() + STRAYING * (outside * model.responds(layout)).sum()
        tripped = (frame < jnp.minimum(steps.trips[0], low)) | (frame > jnp.maximum(steps.trips[1], high))
        plant = plant._replace(row=plant.row + 1, real=real, imagined=imagined)
        return plant._replace(reward=reward, doubt=doubt, tripped=tripped.any()), frame

    def step(self, state: Loop, action: jax.Array, key: jax.Array) -> EnvStep:
        loop, of_errors, _ = super().step(state, action, key)
        reward = loop.plant.reward if self.has_rewards else of_errors
        reward -= self.units.scale.unit * loop.plant.doubt
        scored = loop.step > loop.plant.run_in
        # In training an episode goes on, since the charge for straying has a slope to follow, and an ending has none.
        terminated = loop.plant.tripped & scored & (not self.is_for_training)
        # Where rewards are costs, a trip would otherwise be a way to escape them.
        forfeit = (self.max_episode_steps - loop.step) * jnp.minimum(reward, 0)
        return loop, jnp.where(scored, reward + jnp.where(terminated, forfeit, 0), 0), terminated
