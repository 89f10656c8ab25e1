"""A trained policy: raw observations in, members of the action space out. It runs on NumPy alone."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from upslope.errors import UpslopeError
from upslope.parts import storage
from upslope.parts.arrays import Array, all_finite
from upslope.parts.layers import LAYERS, Heads, Network, forward
from upslope.parts.spaces import Actions, Observations, describe, rebuild

POLICY_FILE = "policy.safetensors"


@dataclass(frozen=True)
class Origin:
    """Where a policy came from. None of it affects what the policy does."""

    agent: str = ""
    steps: int = 0
    env: dict[str, Any] = field(default_factory=dict)  # its name, its id if it has one, and its arguments


class Policy:
    """Call it with one observation or, for a Box, with a batch of them."""

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        heads: Heads,
        origin: Origin,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.observations, self.actions = Observations(observation_space), Actions.of(action_space)
        self.heads, self.origin = heads, origin
        self.network: Network = (*heads.features, *heads.action)

    def __repr__(self) -> str:
        return f"<Policy: {self.origin.agent} after {self.origin.steps:,} steps on {self.origin.env.get('name')}>"

    def __call__(self, obs: Any) -> Any:
        return self.actions.decode(forward(self.network, self._encode(obs)))

    def q(self, obs: Any, action: Any) -> Any:
        """The critic's estimate of the discounted return after `action`, in the environment's units."""
        features, encoded = forward(self.heads.features, self._encode(obs)), self.actions.encode(action)
        if self.heads.value and self.heads.advantage:
            deviation, terms = encoded - forward(self.heads.action, features), forward(self.heads.advantage, features)
            powers = np.concatenate([deviation, deviation**2], -1)[..., : terms.shape[-1]]
            return _number(forward(self.heads.value, features) + (terms * powers).sum(-1, keepdims=True))
        if self.heads.q is None:
            raise UpslopeError(f"This {self.origin.agent} policy has no action values.")
        batch = np.broadcast_shapes(features.shape[:-1], encoded.shape[:-1])
        x = np.concatenate([np.broadcast_to(part, (*batch, part.shape[-1])) for part in (features, encoded)], -1)
        return _number(forward(self.heads.q, x))

    def value(self, obs: Any) -> Any:
        """The estimated discounted return from `obs`: for action-value critics, `q` at the policy's action."""
        if self.heads.value is None:
            return self.q(obs, self(obs))
        return _number(forward((*self.heads.features, *self.heads.value), self._encode(obs)))

    def _encode(self, obs: Any) -> Array:
        vector = self.observations.encode(obs)
        if not all_finite(vector):
            raise UpslopeError(f"The observation is not finite: {obs!r}")
        return vector

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy as one file of arrays and JSON."""
        storage.write(Path(path), "policy", self.document())

    def document(self) -> dict[str, Any]:
        heads = {name: head for name, head in self.heads._asdict().items() if head is not None}
        return {
            "observation_space": describe(self.observation_space),
            "action_space": describe(self.action_space),
            "heads": {name: [_describe_layer(layer) for layer in head] for name, head in heads.items()},
            "origin": vars(self.origin),
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], like: Any) -> "Policy":
        heads = {name: tuple(_rebuild_layer(layer, like) for layer in head) for name, head in document["heads"].items()}
        observation_space, action_space = (
            rebuild(document["observation_space"]),
            rebuild(document["action_space"]),
        )
        return cls(observation_space, action_space, Heads(**heads), Origin(**document["origin"]))


def load(path: str | os.PathLike[str], like: Any = None) -> Policy:
    """Open a policy file, or the policy in a run folder.

    A policy trained with your own modules needs `like`: an agent with the same `actor` and `critic`.
    """
    if not isinstance(path, str | os.PathLike):
        raise UpslopeError(f"load needs the path of a policy file or a run folder, not {path!r}.")
    file = Path(path) / POLICY_FILE if Path(path).is_dir() else Path(path)
    with storage.reading(file, "policy") as document:
        policy = Policy.from_document(document, like)
        action = forward(policy.network, np.zeros(policy.observations.size, np.float32))
        if action.shape != (policy.actions.size,) or not np.isfinite(action).all():
            raise ValueError("its layers do not give an action")
        return policy


def _number(output: Array) -> Any:
    return float(output[0]) if output.ndim == 1 else output[..., 0]


def _describe_layer(layer: Any) -> dict[str, Any]:
    kind = type(layer).__name__
    if kind in LAYERS:
        return {"kind": kind, **{name: np.asarray(array) for name, array in layer._asdict().items()}}
    return {
        "kind": kind,
        "role": layer.role,
        "inputs": layer.inputs,
        "outputs": layer.outputs,
        "weights": layer.weights,
    }


def _rebuild_layer(description: dict[str, Any], like: Any) -> Any:
    fields = dict(description)
    kind = fields.pop("kind")
    if kind != "UserModule":
        return LAYERS[kind](**fields)
    role = fields["role"]
    make = getattr(like, role, None) if role in ("actor", "critic", "features") else None
    if make is None:
        raise UpslopeError(
            f"This policy's {role} is your own code, and files hold no code. Open it in Python with "
            f"upslope.load(path, like=agent), where the agent has the same {role}."
        )
    from upslope.parts.networks import UserModule

    return UserModule.build(make, role, fields["inputs"], fields["outputs"]).holding(fields["weights"])
