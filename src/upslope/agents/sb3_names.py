"""What Stable-Baselines3's settings are called here."""

from collections.abc import Collection
from typing import Any

from upslope.common import checks
from upslope.errors import UpslopeError

PER_DIMENSION = "`target_entropy` is per dimension of the action, so -1 is Stable-Baselines3's auto"

# Theirs: ours, of which the first that an agent has is meant. Each may come with a remark.
OURS: dict[str, dict[str, str]] = {
    "gamma": {"discount": ""},
    "gae_lambda": {"trace_decay": ""},
    "tau": {"target_rate": ""},
    "net_arch": {"hidden": ""},
    "learning_starts": {"warmup": ""},
    "train_freq": {"horizon": ""},
    "n_steps": {"n_step": ", the length of a return", "horizon": ""},
    "gradient_steps": {"updates_per_step": ", for each environment step"},
    "n_epochs": {"epochs": ""},
    "clip_range": {"clip": ""},
    "max_grad_norm": {"longest_gradient": ""},
    "ent_coef": {
        "entropy_weight": "",
        "temperature": f", with `learn_temperature`. {PER_DIMENSION}",
    },
    "policy_delay": {"actor_delay": ""},
    "target_update_interval": {"target_period": ", in updates"},
    "exploration_final_eps": {"exploration": ""},
    "exploration_fraction": {"exploration_steps": ", in steps"},
    "total_timesteps": {"steps": ""},
    "n_envs": {"num_envs": ""},
}


def counterpart(name: str, known: Collection[str]) -> str:
    """A sentence on which of the `known` settings does the job of `name`, which is one of theirs."""
    for ours, remark in OURS[name].items():
        if ours in known:
            return f"Here that is `{ours}`{remark}."
    return f"Here that is `{ours}`, which is not one of this agent's settings."


def check_target_entropy(name: str, value: Any) -> float:
    """No action in ±1 has an entropy above log 2, so a larger target is probably meant for all dimensions together."""
    try:
        return checks.number(high=0.69)(name, value)
    except UpslopeError as error:
        raise UpslopeError(f"{error} {PER_DIMENSION}.") from None
