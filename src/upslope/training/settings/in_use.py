"""Which of a run's settings have any effect on it, so that only those are shown."""

from typing import Any

from upslope.agents.base import Task
from upslope.agents.registry import built_in_settings
from upslope.training.settings.plan import Plan


def in_use(plan: Plan, task: Task) -> dict[str, Any]:
    settings = plan.settings()
    approximator = settings.get("approximator", "network")
    # A user's modules take the place of the built-in networks. DQN has a critic alone.
    own_networks = "critic" in settings and ("actor" in settings or "actor" not in plan.agent.settings())
    built_in_network = approximator == "network" and not own_networks
    conditions = {
        ("filters",): task.layout.images and built_in_network,
        ("hidden", "critic_hidden", "activation"): built_in_network,
        ("layer_norm",): "critic" not in settings,
        ("tilings", "tiles", "table_size"): approximator == "tiles",
        ("squash",): approximator != "tiles",
        ("noise",): task.actions.reals,
        ("q_critic",): task.actions.choices,
        ("priority_power", "correction", "correction_steps"): settings.get("prioritised"),
        ("target_entropy",): settings.get("learn_temperature"),
        ("natural", "critic_rate"): settings.get("compatible", True),
        ("hugs_limits",): task.limits is not None,
        ("hindsight",): task.goals,
        ("novelty_steps",): settings.get("novelty"),
        ("patient",): settings.get("patient"),
        ("eval_episodes",): plan.eval_every,
        ("workers",): plan.workers,
    }
    idle = {name for names, applies in conditions.items() if not applies for name in names}
    idle -= plan.agent.settings().keys() - built_in_settings(plan.agent)  # a user's may share a name, and no more
    return {name: value for name, value in settings.items() if name not in idle}
