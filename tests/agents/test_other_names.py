"""Stable-Baselines3's names for settings are answered with ours."""

import dataclasses
import re
from pathlib import Path

import pytest

import upslope
from upslope.agents.registry import AGENTS, agent_class
from upslope.agents.sb3_names import OURS
from upslope.training.settings.plan import CHECKS, make_plan


@pytest.mark.parametrize(
    ("agent", "theirs", "answer"),
    [
        ("td3", "gamma", "`discount`"),
        ("ppo", "ent_coef", "`entropy_weight`"),
        ("sac", "ent_coef", "`temperature`.*`target_entropy` is per dimension"),
        ("dqn", "target_update_interval", "`target_period`, in updates"),
        ("dqn", "n_steps", "`n_step`"),
        ("ppo", "n_steps", "`horizon`"),
        ("dqn", "max_grad_norm", "`longest_gradient`, which is not one of this agent's"),
        ("ppo", "total_timesteps", "`steps`"),
    ],
)
def test_their_name_is_answered_with_ours(agent, theirs, answer):
    with pytest.raises(upslope.UpslopeError, match=f"Here that is {answer}"):
        make_plan(agent, {theirs: 1})


def test_an_agent_object_answers_too():
    with pytest.raises(upslope.UpslopeError, match="Here that is `trace_decay`"):
        upslope.PPO(gae_lambda=0.9)
    with pytest.raises(upslope.UpslopeError, match="per dimension"):
        upslope.SAC(target_entropy="auto")


def test_every_name_in_the_docs_is_answered_with_one_that_exists():
    table = (Path(__file__).parents[2] / "docs" / "from-sb3.md").read_text(encoding="utf-8").split("| Setting there")[1]
    theirs = {name for row in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for name in re.findall(r"\w+", row)}
    ours = {field.name for name in AGENTS for field in dataclasses.fields(agent_class(name))} | CHECKS.keys()
    assert len(theirs) > 10
    assert theirs - ours <= OURS.keys()
    assert {name for answers in OURS.values() for name in answers} <= ours
