"""A trained policy: raw observations in, members of the action space out. It runs on NumPy alone."""

import copy
import functools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from upslope.common.arrays import Array, NumpyArray, all_finite
from upslope.errors import FaultError, UpslopeError
from upslope.nn.actuation import Actuated, Actuation
from upslope.nn.features import needs_doubles
from upslope.nn.layers import Heads, Network, forward
from upslope.policy import document, recovery
from upslope.policy.controllers import Controller, flat_action, require_callable, reset
from upslope.policy.export import export
from upslope.policy.export.exported import Exported, Footprint
from upslope.policy.guards import Guards, beyond
from upslope.policy.recovery import AFTER_GAP, FALLBACK, HOLD, TAKEOVER, OnFault, Recovery
from upslope.policy.shapes import checked_shape, require
from upslope.spaces.actions import Actions
from upslope.spaces.limits import Limit
from upslope.spaces.nested import NO_LIMIT
from upslope.spaces.observations import Observations
from upslope.spaces.signals import Signal, Signals
from upslope.storage import files, migrations
from upslope.storage.names import stored_as

POLICY_FILE = "policy.safetensors"


@stored_as("agent", "steps", "env")
@dataclass(frozen=True)
class Origin:
    """Where a policy came from. Only its limits affect what the policy does."""

    agent: str = ""
    steps: int = 0
    env: dict[str, Any] = field(default_factory=dict)  # its name, its id if it has one, and its arguments

    @classmethod
    def checked(cls, stored: dict[str, Any]) -> Origin:
        origin = document.from_fields(cls, **stored)
        args, unstored = origin.env.get("args", {}), origin.env.get("unstored", [])
        names = [name for listed in origin.env.get("signals", {}).values() for name in listed]
        require(type(origin.env.get("dt", 1.0)) is float, "its origin is malformed")
        words = [*names, *origin.env.get("limits", []), origin.agent, origin.env.get("name", ""), *unstored]
        sound = type(origin.steps) is int and isinstance(args, dict) and all(isinstance(word, str) for word in words)
        require(sound, "its origin is malformed")
        return origin


class Gap(NamedTuple):
    """What a policy keeps from a fault or a takeover, until it runs as usual again."""

    state: Array | None  # of its memory, if that had begun
    ease: NumpyArray
    last: NumpyArray  # the plain action


class Policy:
    """Call it with one observation, or a batch of them.

    If it has memory or `history`, it remembers earlier calls: `reset` it for each episode.
    """

    def __init__(
        self,
        observations: Observations,
        actions: Actions,
        heads: Heads,
        origin: Origin,
        usual_masks: NumpyArray | None = None,
        mask_from: str | None = None,
        actuation: Actuation | None = None,
        trained: NumpyArray | None = None,
    ) -> None:
        if actuation:  # its values are of the agent's outputs, which no caller sees
            heads = heads._replace(q=None, value=None, advantage=None)
        self.observations, self.actions, self.heads, self.origin = observations, actions, heads, origin
        self.observation_space, self.action_space = observations.space, actions.space
        # For Discrete observations, the mask that each had in training. Nothing was learnt of the actions it ruled out.
        self.usual_masks = usual_masks
        self.mask_from = mask_from  # "caller" or "observation", if it cannot act without a mask
        self.actuation = actuation
        self.network: Network = (*heads.features, *heads.action)
        if actuation:
            self.network = (Actuated(self.network, actuation),)
        self.guards = None if trained is None else Guards.of(trained, observations)
        self._recentring = self.guards.recentring(observations.layout, self._limited()) if self.guards else ()
        self.network = (*self._recentring, *self.network)
        # A correction's observations are pairs: the environment's own, and the action that `baseline` gives for it.
        self.is_correction = actuation is not None and actuation.residual is not None
        self.baseline: Controller | None = None
        if self.is_correction:
            self.observation_space = observations.space[0]
        self.rng = np.random.default_rng()  # what `sample=True` draws from
        # The last call's observation and action, as agents have them.
        self._previous: tuple[NumpyArray, Array] | None = None
        self._gap: Gap | None = None
        self._on_fault: OnFault = None
        self.fault: str | None = None  # what was wrong in the latest call, if anything

    def _limited(self) -> list[int]:
        """The places, among the real readings, of those that had limits in training."""
        if not (places := [Limit.parse(text).key for text in self.origin.env.get("limits", ())]):
            return []
        reals = Signals.of(self.observations.space, "observation").reals
        return [among for among, place in enumerate(reals) if place in places]

    def __repr__(self) -> str:
        return f"<Policy: {self.origin.agent} after {self.origin.steps:,} steps on {self.origin.env.get('name')}>"

    def __call__(self, obs: Any, action_mask: Any = None, *, sample: bool = False) -> Any:
        """The best action. With `sample`, each discrete choice is drawn from its `probabilities` instead."""
        if self.is_correction:
            obs = self._with_baseline(obs)
            return self.answer(obs, action_mask, obs[1], sample)
        # A fallback runs at every step, so that its own state is ready when it is needed.
        return self.answer(obs, action_mask, self._with_baseline(obs)[1] if self.has_fallback else None, sample)

    def answer(self, obs: Any, action_mask: Any, fallback: NumpyArray | None, sample: bool = False) -> Any:
        """A call, once the baseline has had its say. A correction's `obs` is a pair."""
        try:
            x = self._with_memory(self._believed(self._frame(obs)))
            output, mask = self._output(x), self._mask(x, action_mask)
        except FaultError as error:
            self.fault = str(error)
            if error.in_batch or (self._previous is not None and self._previous[0].ndim > 1):
                raise
            member = self._after_fault(action_mask, fallback)
            if self._on_fault is None:
                raise
            return member
        if sample:
            output = self._drawn(output, self.rng)
        if (gap := self._gap) and (rule := self._recovery).eases:
            output = np.asarray(rule.eased(output, gap.ease, gap.last))
        action = self.actions.choose(output, mask)
        self._previous, self.fault, member = (x, action), None, self.actions.decode(action)
        if gap:
            ease = np.asarray(rule.faded(gap.ease), np.float32)
            self._gap = Gap(None, ease, recovery.plain(member, self.actions)) if ease else None
        return member

    def _believed(self, frame: NumpyArray) -> NumpyArray:
        if self.guards is None or self.guards.believed is None:
            return frame
        readings = frame[..., self.observations.real_entries]
        if np.count_nonzero(wrong := beyond(self.guards.believed, readings)):
            first = tuple(np.argwhere(wrong)[0])
            value = float(readings[first]) + self.observations.datum[first[-1]]
            raise FaultError(
                f"{self._readings[first[-1]].name} is {value:.7g}, which is far outside its declared limits, and "
                f"beyond anything that training saw. Its sensor may have failed.",
                in_batch=frame.ndim > 1,
            )
        return frame

    def _after_fault(self, action_mask: Any, fallback: NumpyArray | None) -> Any:
        """The action for a step with a fault, which the memory takes note of."""
        rule, actions, gap = self._recovery, self.actions, self._gap
        if not (gap and gap.ease >= AFTER_GAP):
            gap = Gap(None, np.zeros(1, np.float32), rule.value)
            if self._previous is not None:
                state = rule.filters.step(*self._previous) if rule.filters else None
                gap = Gap(state, gap.ease + AFTER_GAP, recovery.plain(actions.decode(self._previous[1]), actions))
        spare = gap.last if rule.source == HOLD else rule.value
        if rule.source == FALLBACK and fallback is not None:
            spare = np.asarray(rule.bounded(np.where(np.isfinite(fallback), fallback, spare)))
        member = actions.nearest(spare, None if action_mask is None else actions.action_mask(action_mask))
        last = recovery.plain(member, actions) if rule.is_applied else gap.last
        self._gap = Gap(None if gap.state is None else rule.coasted(gap.state, last), gap.ease, last)
        return member

    @property
    def _recovery(self) -> Recovery:
        return Recovery.of(self.observations.layout.filters, self.actions, self.actuation, self._on_fault)

    @property
    def on_fault(self) -> Any:
        """What a call gives on a fault, in place of raising: "hold", "fallback" or an action. Files keep it."""
        return self.actions.nearest(self._on_fault) if isinstance(self._on_fault, np.ndarray) else self._on_fault

    @on_fault.setter
    def on_fault(self, given: Any) -> None:
        if given is not None and (self.mask_from or self.usual_masks is not None):
            raise UpslopeError("A policy that was trained with masks gives the first allowed action on a fault.")
        chosen = recovery.checked_on_fault(given, self.actions)
        if isinstance(chosen, np.ndarray) and not np.allclose(self._recovery.bounded(chosen), chosen):
            raise UpslopeError(f"on_fault is {given!r}, which is outside the limits that the policy was trained with.")
        self._on_fault = chosen

    @property
    def has_fallback(self) -> bool:
        return isinstance(self._on_fault, str) and self._on_fault == FALLBACK

    @functools.cached_property
    def _own_signals(self) -> Signals:
        return Signals.of(self.observation_space, "observation", self.origin.env.get("signals", {}).get("observation"))

    @property
    def _readings(self) -> list[Signal]:
        """The real ones."""
        return [signal for signal in self._own_signals if signal.real]

    @property
    def trained_ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the most that training saw of each real reading. Empty if the policy's file does not say."""
        if self.guards is None:
            return {}
        ends = (self.guards.trained.astype(float) + self.observations.datum).T.tolist()
        return {
            one.name: (low, high) for one, (low, high) in zip(self._readings, ends, strict=False) if high < NO_LIMIT
        }

    @property
    def outside(self) -> list[str]:
        """The readings that were beyond their trained ranges in the latest call that had no fault."""
        if self.guards is None or self._previous is None:
            return []
        readings = np.asarray(self.observations.layout.newest(self._previous[0]))[..., self.observations.real_entries]
        flags = beyond(self.guards.trained, readings).reshape(-1, readings.shape[-1]).any(0)
        return [signal.name for signal, flag in zip(self._readings, flags, strict=False) if flag]

    def trusting(self) -> Policy:
        """A copy with its own memory, which believes every finite reading, as a simulation may."""
        other = copy.copy(self)
        other.guards, other._on_fault = self.guards and self.guards._replace(believed=None), None
        return other

    @property
    def can_sample(self) -> bool:
        """Whether it has probabilities of discrete choices. Continuous entries are always their mean."""
        return bool(self.heads.stochastic and self.actions.choices)

    def choose(self, x: NumpyArray, action_mask: Array | None, rng: np.random.Generator | None = None) -> Array:
        """An action as agents give it, for encoded observations and masks: the best, or one drawn with `rng`."""
        output = forward(self.network, x)
        if action_mask is None:
            action_mask = self._own_mask(x)
        return self.actions.choose(output if rng is None else self._drawn(output, rng), action_mask)

    def _drawn(self, output: NumpyArray, rng: np.random.Generator) -> NumpyArray:
        """The highest of scores plus Gumbel noise is a draw from their softmax."""
        if not self.can_sample:
            raise UpslopeError(
                f"This {self.origin.agent} policy has no probabilities of discrete actions to sample from. "
                f"Leave sample out."
            )
        noise = np.asarray(rng.gumbel(size=output.shape), np.float32)
        noise[..., : self.actions.reals] = 0
        return output + noise

    def reset(self, action: Any = None) -> None:
        """Forget the observations so far, and reset any baseline or fallback.

        To take over from another controller with no jolt, give its present `action`. Its state is then left alone.
        """
        gap = None
        if action is not None:
            if not self._recovery.eases:
                raise UpslopeError(
                    "Only a policy with continuous actions and a memory of them can take over at a given action, and "
                    "a correction needs no takeover. Train with track or memory."
                )
            gap = Gap(
                None, np.float32([TAKEOVER]), recovery.checked_action("the action to take over", action, self.actions)
            )
        else:
            reset(self.baseline)
        self._previous, self._gap, self.fault = None, gap, None

    def probabilities(self, obs: Any, action_mask: Any = None) -> NumpyArray:
        """The chance of each option under a stochastic policy; with several choices, one after another."""
        if not self.can_sample:
            raise UpslopeError(f"This {self.origin.agent} policy has no probabilities of discrete actions.")
        x = self._peek(obs)
        scores = self.actions.scores(self._output(x), self._mask(x, action_mask)).astype(float)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return (weights / weights.sum(-1, keepdims=True))[..., self.actions.grid[1]]

    def q(self, obs: Any, action: Any = None) -> Any:
        """The estimated discounted return after `action`, in the environment's units; or after each Discrete one."""
        return self._with_offset(self._q(obs, action))

    def _q(self, obs: Any, action: Any) -> Any:
        self._require_values()
        heads = self.heads
        features = forward(heads.features, self._peek(obs))
        network = heads.action if self.actions.choices and not heads.stochastic else heads.q
        if network is None and not heads.advantage:
            raise UpslopeError(f"This {self.origin.agent} policy has no action values.")
        if action is None:
            if network is None or not self.actions.choices:
                raise UpslopeError("q needs an action, unless the actions are Discrete.")
            return forward(network, features)
        encoded = self._encoded(action)
        batch = _common_batch(features, encoded, "actions")
        features, encoded = (np.broadcast_to(part, (*batch, part.shape[-1])) for part in (features, encoded))
        if network is None:
            assert heads.value
            assert heads.advantage
            deviation = encoded - forward(heads.action, features)
            terms = forward(heads.advantage, features)
            powers = np.concatenate([deviation, deviation**2], -1)[..., : terms.shape[-1]]
            return _number(forward(heads.value, features) + (terms * powers).sum(-1, keepdims=True))
        if self.actions.choices:
            return _number(np.take_along_axis(forward(network, features), encoded.astype(int), -1))
        return _number(forward(network, np.concatenate([features, encoded], -1)))

    def value(self, obs: Any, action_mask: Any = None) -> Any:
        """The estimated discounted return from `obs`: for action-value critics, `q` at the policy's action."""
        self._require_values()
        x = self._peek(obs)
        if self.heads.value is not None:
            return self._with_offset(_number(forward((*self.heads.features, *self.heads.value), x)))
        if self.heads.stochastic and self.heads.q is None:
            raise UpslopeError(f"This {self.origin.agent} policy has no values.")
        if self.heads.stochastic:
            return _number((self.q(obs) * self.probabilities(obs, action_mask)).sum(-1, keepdims=True))
        return self.q(obs, self.actions.decode(self.actions.choose(self._output(x), self._mask(x, action_mask))))

    def _require_values(self) -> None:
        if self.actuation:
            raise UpslopeError("A policy that was trained from a baseline, or with rate_limit, has no values.")

    def _with_baseline(self, obs: Any) -> tuple[Any, NumpyArray]:
        if self.baseline is None:
            role = "is a correction to a baseline" if self.is_correction else "falls back on a baseline"
            raise UpslopeError(
                f"This policy {role}, and files hold no code. Open it with upslope.load(path, baseline=pid), or give "
                f"--baseline."
            )
        if self.is_correction and np.isfinite(self._own_signals.values(obs)).all():
            return obs, flat_action(self.baseline, obs, self.actions)
        return obs, recovery.plain(self.baseline(obs), self.actions)  # given a faulty reading, it may answer anything

    def _with_offset(self, values: Any) -> Any:
        offset = float(self.heads.offset)
        return values + offset if isinstance(values, float) else values + np.float64(offset)

    def _frame(self, obs: Any) -> NumpyArray:
        try:
            frame = self.observations.encode(obs)
        except UpslopeError as error:
            raise _as_sentence(error) from None
        if not frame.size:
            raise UpslopeError("The batch of observations is empty.")
        return frame

    def _output(self, x: NumpyArray) -> NumpyArray:
        output = forward(self.network, x)
        if not all_finite(output):
            raise FaultError(
                "The policy's network overflowed: the observation is far beyond any that it learnt from.",
                in_batch=x.ndim > 1,
            )
        return output

    def _encoded(self, action: Any) -> NumpyArray:
        try:
            encoded = self.actions.encode(action)
        except UpslopeError:
            raise
        except (TypeError, ValueError, LookupError) as error:
            raise UpslopeError(f"The action {action!r} does not fit {self.action_space}.") from error
        if not all_finite(encoded):
            raise UpslopeError(f"The action {action!r} is not finite.")
        return encoded

    def _with_memory(self, frame: NumpyArray) -> NumpyArray:
        layout = self.observations.layout
        if layout.memory is None:
            return frame
        if (gap := self._gap) and gap.ease >= AFTER_GAP and layout.filters:
            state = layout.filters.initial(frame) if gap.state is None else gap.state
            state, last = (np.broadcast_to(x, (*frame.shape[:-1], x.shape[-1])) for x in (state, gap.last))
            return np.concatenate([self._recovery.recalled(state, gap.ease, last, frame), frame], -1)
        if self._previous is None or self._previous[0].shape[:-1] != frame.shape[:-1]:
            return layout.first(frame)
        obs, action = self._previous
        return layout.push(obs, action, frame)

    def _peek(self, obs: Any) -> NumpyArray:
        """For a question about `obs`, which may be the one just acted on. It leaves the memory as it is."""
        frame = self._frame(obs)
        if self._previous is not None and np.array_equal(self.observations.layout.newest(self._previous[0]), frame):
            return self._previous[0]
        return self._with_memory(frame)

    def _mask(self, x: NumpyArray, mask: Any) -> NumpyArray | None:
        if not self.actions.choices:
            return None
        allowed: NumpyArray | None
        if mask is not None:
            allowed = self._given_mask(x, mask)
            if self.mask_from == "observation":
                allowed = allowed & self._observed_mask(x)
        elif self.mask_from == "caller":
            raise UpslopeError(
                "This policy was trained with action masks, and knows nothing of the actions that they forbade. Give "
                "it the environment's mask, as in policy(obs, info['action_mask']) or policy(obs, env.action_masks())."
            )
        elif (allowed := self._own_mask(x)) is None:
            return None
        if not self.actions.leaves_a_choice(allowed):
            raise FaultError("The action mask allows no action.", in_batch=x.ndim > 1)
        return allowed

    def _own_mask(self, x: NumpyArray) -> NumpyArray | None:
        """The mask that follows from the observation, if any does."""
        if self.mask_from == "observation":
            return self._observed_mask(x)
        return None if self.usual_masks is None else self.usual_masks[x[..., -1].astype(int)]

    def _observed_mask(self, x: NumpyArray) -> NumpyArray:
        frame = np.asarray(self.observations.layout.newest(x))
        return frame[..., self.observations.mask_entries] != 0

    def _given_mask(self, x: NumpyArray, mask: Any) -> NumpyArray:
        try:
            allowed = self.actions.action_mask(mask)
        except UpslopeError as error:
            raise _as_sentence(error) from None
        if _common_batch(x, allowed, "masks") != x.shape[:-1]:
            raise UpslopeError("There are more action masks than observations.")
        return allowed

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy as one file of arrays and JSON."""
        if not isinstance(path, str | os.PathLike):
            raise UpslopeError(f"save needs the path of a file, not {path!r}.")
        files.write(Path(path), "policy", self.document())

    def export(
        self, path: str | os.PathLike[str], *, mask_input: bool = False, outside_output: bool = False
    ) -> Footprint | None:
        """Write the whole policy, from raw observation to legal action, as ONNX (`.onnx`) or a C header (`.h`).

        With `mask_input`, the export must be given an action mask, even if the policy could act without one. With
        `outside_output`, an ONNX model has that output even if the policy has no memory. For a header, it returns the
        flash, the RAM and the operations that a step needs.
        """
        if mask_input and not self.actions.choices:
            raise UpslopeError("This policy's actions are continuous, so it has no use for a mask input.")
        origin, observations, actuation = self.origin, self.observations, self.actuation
        if actuation and actuation.base and not self.is_correction:
            actuation = actuation._replace(base=(*self._recentring, *actuation.base))
        example = copy.copy(self)  # for a header's self-test
        example._previous = example._gap = None
        exported = Exported(
            title=f"{origin.agent!a} after {origin.steps:,} steps on {origin.env.get('name')!a}",
            observations=observations,
            actions=self.actions,
            network=(*self._recentring, *self.network[-1].network) if actuation else self.network,
            actuation=actuation,
            doubles=needs_doubles(observations.datum, self.heads.features, observations.layout),
            needs_mask=mask_input or self.mask_from == "caller",
            mask_in_observation=self.mask_from == "observation",
            usual_masks=self.usual_masks,
            names=origin.env.get("signals", {}),
            dt=origin.env.get("dt"),
            is_correction=self.is_correction,
            observation_space=self.observation_space,
            guards=self.guards,
            recovery=self._recovery,
            tells_outside=outside_output or observations.layout.filters is not None,
            answer=example.answer,
        )
        return export(exported, path)

    def document(self) -> dict[str, Any]:
        return {
            **document.of(self.observations, self.actions, self.heads, self.usual_masks, self.mask_from),
            "actuation": document.of_actuation(self.actuation),
            "trained": self.guards and self.guards.trained,
            "on_fault": self._on_fault,
            "origin": document.to_fields(self.origin),
        }

    @classmethod
    def from_document(cls, stored: dict[str, Any], like: Any) -> Policy:
        observations, actions, heads, usual_masks, mask_from = document.parts(stored, like)
        actuation = document.actuation(stored.get("actuation"), observations, actions)
        origin, trained, on_fault = Origin.checked(stored["origin"]), stored.get("trained"), stored.get("on_fault")
        if trained is not None:
            checked_shape(trained, (2, observations.layout.reals))
            require((trained[0] <= trained[1]).all(), "a trained range is the wrong way round")
        policy = cls(observations, actions, heads, origin, usual_masks, mask_from, actuation, trained)
        if isinstance(on_fault, np.ndarray):
            checked_shape(on_fault, (actions.size,))
            on_fault = actions.nearest(on_fault)
        policy.on_fault = on_fault
        return policy


def load(
    path: str | os.PathLike[str], like: Any = None, *, baseline: Controller | None = None, on_fault: Any = None
) -> Policy:
    """Open a policy file, or the policy in a run folder.

    A policy trained with your own modules needs `like`: an agent with the same `actor` and `critic`.
    One trained with `residual` needs the `baseline` that it corrects.
    `on_fault` is what to do on a fault: "hold" the last action, take that of the `baseline` as a "fallback", or give
    this action. By default it is as the file says, and otherwise the policy raises FaultError.
    """
    if not isinstance(path, str | os.PathLike):
        raise UpslopeError(f"load needs the path of a policy file or a run folder, not {path!r}.")
    place = Path(path).expanduser()
    file = place / POLICY_FILE if os.path.isdir(place) else place
    with files.reading(file, "policy") as stored:
        policy = Policy.from_document(migrations.policy(stored, stored["version"]), like)
    if on_fault is not None:
        policy.on_fault = on_fault
    if (policy.is_correction or policy.has_fallback) and baseline is not None:
        require_callable(baseline, "baseline")
        policy.baseline = baseline
    return policy


def _as_sentence(error: UpslopeError) -> UpslopeError:
    """The codecs' messages are clauses, so that training can say where they arose."""
    sentence = str(error)[:1].upper() + str(error)[1:]
    return FaultError(sentence, error.in_batch) if isinstance(error, FaultError) else UpslopeError(sentence)


def _common_batch(x: NumpyArray, other: NumpyArray, what: str) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(x.shape[:-1], other.shape[:-1])
    except ValueError:
        raise UpslopeError(
            f"The batch of observations has shape {x.shape[:-1]}, but that of {what} has {other.shape[:-1]}."
        ) from None


def _number(output: NumpyArray) -> Any:
    return float(output[0]) if output.ndim == 1 else output[..., 0]
