"""The agent that `track` gets on a compiled environment, and the budget that `seconds` becomes."""

import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import probe, same_state, small

import upslope
from upslope.training import timing
from upslope.training.settings import config


class Lag(upslope.Env):
    """If `hidden`, no derivative passes through it, as none does through a bisection."""

    hidden: np.ndarray
    max_episode_steps: int | None = 20

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, hidden=False):
        self.hidden = np.array(hidden)

    def reset(self, key):
        return jnp.array([0.5, 0.0])

    def step(self, state, action, key):
        level = 0.8 * state[1] + 0.2 * action[0]
        level = jnp.where(self.hidden, jax.lax.stop_gradient(level), level)
        return state.at[1].set(level), -abs(state[0] - level) - 0.01 * action[0] ** 2, False


@pytest.mark.parametrize(
    ("env", "options", "told"),
    [
        (Lag(), {"track": {1: 0}}, "apg, which follows the environment's own gradient"),
        (
            Lag(hidden=True),
            {"track": {1: 0}},
            "svg, which learns a model of the plant since no derivative of the reward passes through the dynamics",
        ),
        (Lag(), {}, "sac, which suits its spaces"),
        (Lag(), {"track": {1: 0}, "steps": 20_000}, "svg, which learns a model of the plant"),
        (Lag(), {"track": {1: 0}, "steps": 2_000}, "sac, which suits its spaces"),
        (Lag(), {"track": {1: 0}, "settings": {"batch_size": 64}}, "sac, which suits its spaces"),
    ],
)
def test_the_gradient_is_followed_only_where_it_can_work(env, options, told, capsys):
    upslope.train(env, stop_at=0, **options)
    assert f"Training {told}, on Lag" in " ".join(capsys.readouterr().err.split())


@pytest.fixture
def clock(monkeypatch):
    """Time passes only as the environment steps: `clock.pace` seconds for each."""

    class Timed(probe("python")().__class__):
        now, pace = 0.0, 0.01

        def step(self, action):
            Timed.now += Timed.pace
            return super().step(action)

    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: Timed.now + 1e-9 * next(ticks))
    return Timed


def timed(env, seconds, **options):
    settings = {"eval_every": 0, "log_every": 100}
    return upslope.train(env, small("a2c"), seconds=seconds, settings=settings, progress=False, **options)


def test_seconds_become_a_budget_that_fills_them(clock):
    run = timed(clock, 10)
    assert 9 < clock.now < 10
    assert (run.steps, run.agent.anneal_steps) == (run.plan.steps, run.plan.steps)


def test_a_run_that_falls_behind_is_cut_short_and_its_settings_repeat_it(clock, tmp_path):
    run = timed(clock, 10, out=tmp_path, on_metrics=lambda row: setattr(clock, "pace", 0.02))
    assert clock.now == pytest.approx(10 * timing.LATEST, abs=0.5)
    assert run.agent.anneal_steps > run.steps == run.plan.steps == run.metrics[-1]["step"]
    settings, _ = config.read(tmp_path / "settings.toml")
    assert same_state(run, upslope.train(clock, settings=settings, progress=False))


def test_with_steps_as_well_the_seconds_go_into_updates(clock):
    settings = {"hidden": (16, 16), "batch_size": 32, "warmup": 64, "eval_every": 0}
    run = upslope.train(clock, "td3", steps=128, seconds=10, settings=settings, progress=False)
    assert (round(clock.now / clock.pace), run.agent.updates_per_step) == (128, timing.MOST_UPDATES)


@pytest.mark.parametrize(
    ("seconds", "options", "message"),
    [(0.1, {}, "leaves no time to learn"), (0, {}, "above 0")],
)
def test_a_budget_that_cannot_be_kept_is_refused_and_leaves_no_folder(clock, seconds, options, message, tmp_path):
    with pytest.raises(upslope.UpslopeError, match=message):
        timed(clock, seconds, out=tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())
