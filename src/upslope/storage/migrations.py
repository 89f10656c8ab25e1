"""Everything that turns an earlier format into today's. It works on plain data, so no change to the code affects it.

Format 1 is that of version 0.1.0. Its studies are known by a digest of their code, which `studies.saving` recomputes.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

type Document = dict[str, Any]
type Arrays = dict[str, Any]

# Settings that an earlier run or study may lack, with the values that give what its agent did then.
_OF_REPLAY = {"hindsight": 0.0, "patient": False}
ADDED_SETTINGS: dict[str, dict[str, Any]] = dict.fromkeys(("ddpg", "td3", "dqn"), _OF_REPLAY) | {
    "sac": _OF_REPLAY | {"actor_delay": 1, "noise_correlation": 0.0, "bins": 0, "critics": 2, "novelty": 0.0}
}


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {**ADDED_SETTINGS.get(stored["agent"], {}), **stored}


# Policies.


def policy(document: Document, version: int) -> Document:
    """A policy's document in today's format. It answers as it did."""
    if version > 1:
        return document
    channels = [_format_1_channels(shape) for shape in _image_shapes(document["observation_space"])]
    return document | {"anchored": False, "channels": channels, "datum": None, "value_offset": 0.0, "mask_from": None}


def _image_shapes(space: Document) -> Iterator[tuple[int, ...]]:
    """Those that have channels, with a Dict's in the order of their keys."""
    if space["kind"] == "Tuple":
        for part in space["parts"]:
            yield from _image_shapes(part)
    elif space["kind"] == "Dict":
        for _, part in sorted(space["parts"], key=lambda item: str(item[0])):
            yield from _image_shapes(part)
    elif space["kind"] == "Box" and space["low"].dtype in (np.uint8, np.bool_) and space["low"].ndim in (3, 4):
        yield space["low"].shape


def _format_1_channels(shape: tuple[int, ...]) -> str:
    return "first" if len(shape) == 3 and shape[0] < shape[1] and shape[2] > 4 else "last"


# Checkpoints, in two steps: the second needs a first state, which is built from the result of the first.

# Format 1 named each array by its Python path. These apply in order, once such a path is written with slashes.
RENAMED = {
    r"^learning/tally/episodes$": "episodes/count",
    r"^learning/tally/": "episodes/",
    r"^learning/offered$": "masks_offered",
    r"^learning/": "",
    r"^memory$": "noise_state",
    r"^row/": "envs/",
    r"(?<=/)age$": "episode_step",
    r"allowed$": "action_mask",
    r"^agent/nets/actor_loss$": "agent/nets/actor/loss",
    r"^agent/nets/critic_loss$": "agent/nets/critics/loss",
    r"^agent/nets/": "agent/networks/",
    r"^agent/actor/entropy$": "agent/entropy",
    r"/learner/": "/",
    r"/adam/steps$": "/updates",
    r"/adam/": "/adam_",
    r"^agent/(own|memory)/": "agent/carry/",
    r"^agent/weights/helper$": "agent/weights/auxiliary",
}
PATH_STEP = re.compile(r"\.(\w+)|\['(.*?)'\]|\[(?:<flat index )?(\d+)>?\]")
# What format 1 lacks of an agent's state, and may begin afresh.
ADDED_ARRAYS = re.compile(
    r"agent/(units/)?(shades|rewards|blow_ups|scale)/.*|agent/carry/(weight|mean|variance)|.*/log_gain/loss|.*/extras/.*"
)


def checkpoint(document: Document) -> Document:
    """A checkpoint's document in today's format, but for the agent's arrays."""
    version = document["version"]
    document = document | {name: policy(document[name], version) for name in ("policy", "best_policy")}
    document["settings"] = settings(document["settings"])
    if version == 1:
        arrays = {_stored_name(path): array for path, array in document["arrays"].items()}
        # The weights being acted on follow from the agent's, to within one rollout.
        arrays = {name: array for name, array in arrays.items() if not name.startswith("behaviour")}
        arrays["rollout/extras/reward_remainder"] = np.zeros_like(arrays["rollout/reward"])
        document["arrays"] = arrays | {"masks_needed": np.False_}
    return document


def _stored_name(path: str) -> str:
    name = "/".join("".join(step) for step in PATH_STEP.findall(path))
    if name.startswith("row/states"):  # the rest is the user's own
        return name.replace("row", "envs", 1)
    for old, new in RENAMED.items():
        name = re.sub(old, new, name)
    return name


def agent_arrays(arrays: Arrays, first: Arrays, normalise: bool, brightest: tuple[int, ...]) -> Arrays:
    """A format-1 run's arrays, completed from those of a `first` state. It goes on under today's handling of units.

    `brightest` is the declared limit of each image.
    """
    arrays = dict(arrays)
    if "agent/networks/actor/updates" in arrays:
        critics = "agent/networks/critics/weights"
        for name in [name for name in arrays if name.startswith(critics)]:
            arrays[name.replace(critics, "agent/average_critics")] = arrays[name]
    for name in [name for name in arrays if name.startswith("agent/")]:
        if name.endswith(("/updates", "/log_gain/weights", "/log_gain/adam_mean", "/log_gain/adam_square")):
            arrays[name] = arrays[name].astype(first[name].dtype).reshape(())
        elif name not in first and (layers := [one for one in first if one.startswith(f"{name}/")]):
            arrays |= _split(arrays.pop(name), {layer: first[layer] for layer in layers})
    added = {name: array for name, array in first.items() if ADDED_ARRAYS.fullmatch(name)}
    if "agent/q" in arrays:  # a table that has settled, with zero as its origin
        added |= _rewards("agent/rewards", weight=1_000, mean=0, variance=0, ends_early=True)
    elif normalise and "agent/units/reward/mean" in arrays:
        added |= _units(arrays, first, brightest)
    return added | arrays


def _split(vector: Any, layers: Arrays) -> Arrays:
    """Format 1 stored a small network's weights as one vector."""
    ends = np.cumsum([layer.size for layer in layers.values()])
    pieces = np.split(vector, ends[:-1])
    return {name: piece.reshape(layer.shape) for (name, layer), piece in zip(layers.items(), pieces, strict=True)}


def _units(arrays: Arrays, first: Arrays, brightest: tuple[int, ...]) -> Arrays:
    weight, mean, variance = (arrays[f"agent/units/reward/{name}"] for name in ("weight", "mean", "variance"))
    # Format 1 kept no record of episodes' ends. To take it that they end early is never wrong, and leaves the values
    # where they are. But it would also leave a large negative wage in place.
    drowned = mean < -5 * np.sqrt(variance) < 0
    ends_early = not drowned or bool(np.any(arrays.get("agent/replay/rows/terminated", False)))
    added = _rewards("agent/units/rewards", weight, mean, variance, ends_early)
    for name in ("weight", "mean"):
        added[f"agent/units/blow_ups/log_opening_cost/{name}"] = arrays[f"agent/units/log_opening_reward/{name}"]
    added["agent/units/blow_ups/highest_share"] = np.float32(1)  # format 1 judged instability by the readings alone
    if "agent/targets/mean" not in arrays:  # the on-policy agents' values were in the reward's own units
        added["agent/units/scale/unit"] = np.float32(np.sqrt(variance + mean**2) or 1)
    for index, limit in enumerate(brightest):
        image = f"agent/units/shades/{index}"
        if f"{image}/darkest" in first:
            added[f"{image}/darkest"] = np.zeros_like(first[f"{image}/darkest"])
            added[f"{image}/brightest"] = np.full_like(first[f"{image}/brightest"], limit)
    return added


def _rewards(prefix: str, weight: float, mean: float, variance: float, ends_early: bool) -> Arrays:
    numbers = {
        "best": mean,
        "origin": mean + np.sqrt(variance),
        "moments/weight": weight,
        "moments/mean": mean,
        "moments/variance": variance,
        "distance/weight": weight,
        "distance/mean": np.sqrt(variance) / 1.5,
        "shortest": 1 if ends_early else 2**31,
        "longest": 2,
    }
    return {f"{prefix}/{name}": np.float32(number) for name, number in numbers.items()}


# Studies. Format 1 knew one by a digest that took in the Python names of whatever it used from upslope.

# Those names, by the stable names that `studies.code.stable_names` gives.
FORMAT_1_NAMES = {
    "agent": "upslope.agents.base.Agent",
    "ddpg": "upslope.agents.ddpg.DDPG",
    "td3": "upslope.agents.td3.TD3",
    "sac": "upslope.agents.sac.SAC",
    "dqn": "upslope.agents.dqn.DQN",
    "ppo": "upslope.agents.ppo.PPO",
    "a2c": "upslope.agents.a2c.A2C",
    "reinforce": "upslope.agents.reinforce.Reinforce",
    "q-learning": "upslope.agents.table_agents.QLearning",
    "sarsa": "upslope.agents.table_agents.Sarsa",
    "copdac-q": "upslope.agents.copdac.COPDACQ",
    "copdac-gq": "upslope.agents.copdac.COPDACGQ",
    "dac": "upslope.agents.dac.DAC",
    "opdac": "upslope.agents.dac.OPDAC",
    "stochastic-ac": "upslope.agents.stochastic_ac.StochasticAC",
    "offpac": "upslope.agents.stochastic_ac.OffPAC",
    "copdac-b": "upslope.agents.bandit.COPDACB",
    "sac-b": "upslope.agents.bandit.SACB",
    "env": "upslope.envs.base.Env",
    "upslope/Pendulum-v1": "upslope.envs.pendulum.Pendulum",
    "upslope/CartPole-v1": "upslope.envs.cartpole.CartPole",
    "upslope/ContinuousBandit-v0": "upslope.envs.bandit.ContinuousBandit",
    "upslope/ContinuousMountainCar-v0": "upslope.envs.mountain_car.MountainCar",
    "upslope/SwingPendulum-v0": "upslope.envs.swing_pendulum.SwingPendulum",
    "upslope/PuddleWorld-v0": "upslope.envs.puddle_world.PuddleWorld",
    "upslope/Octopus-v0": "upslope.envs.octopus.Octopus",
    "upslope/OctopusRoaming-v0": "upslope.envs.octopus.roaming",
    "upslope/LinearQuadratic-v0": "upslope.envs.linear_quadratic.LinearQuadratic",
    "make": "upslope.envs.source.make",
    "as gymnasium": "upslope.envs.to_gymnasium.GymnasiumEnv",
    "mdp": "upslope.tabular.mdp.MDP",
    "mdp as env": "upslope.tabular.env.TabularEnv",
    "plan": "upslope.training.plan.Plan",
    "copier": "upslope.studies.entries.Copies",
}
FORMAT_1_ENTRY_POINT = "upslope.envs.to_gymnasium:make"  # of every built-in environment
# The digest covers these settings even where study.json does not list them.
FORMAT_1_UNLISTED_SETTINGS = (
    *("seed", "eval_episodes", "until_return", "actor", "critic", "features", "correction_steps", "anneal_steps"),
    *("buffer_size", "critic_rate", "exploration_steps", "noise", "value_rate"),
)
FORMAT_1_DISCOUNT = 0.99  # of an agent with replay, if none was given
# It leaves these out while they are at their values in ADDED_SETTINGS.
FORMAT_1_OMITTED_SETTINGS = ("actor_delay", "noise_correlation")
