"""Sweeps, margins, crossings, and the page that shows them."""

import collections
import re

import gymnasium
import numpy as np
import pytest

import upslope


class Integrator(gymnasium.Env):
    """Under a gain of k it is stable while k < 2 cos(dπ / (2d + 1)), for a dead time of d (Levin and May 1976)."""

    observation_names, action_names = ("wanted", "level [m]"), ("<i>flow",)
    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,)), gymnasium.spaces.Box(-9, 9, (1,))

    def __init__(self, delay=0):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps, self.flows = 0.0, 0, collections.deque([0.0] * self.delay)
        self.wanted = self.np_random.uniform(0.9, 1)
        return np.float32([self.wanted, 0]), {}

    def step(self, action):
        self.flows.append(action[0])
        self.level, self.steps = self.level + self.flows.popleft(), self.steps + 1
        return np.float32([self.wanted, self.level]), -abs(self.wanted - self.level), False, self.steps == 100, {}


def proportional(gain):
    return lambda obs: np.clip(gain * (obs[:1] - obs[1:]), -9, 9)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    out, given = tmp_path_factory.mktemp("report"), {"track": {1: 0}, "limits": {1: (None, 1.1)}, "episodes": 3}
    found = upslope.simulate(
        proportional(0.7), Integrator, baseline=proportional(0.15), vary={"delay": [0, 1, 2]}, out=out, **given
    )
    return found, (out / "report.html").read_text("utf-8")


def test_the_margins_bracket_the_exact_ones(result):
    margins = result[0].margins
    assert margins["policy"] == ((2.5, 3), (1, 2))  # 2 / 0.7, and 0.618 < 0.7 < 1
    assert margins["baseline"].gain == (6, None)
    assert margins["baseline"].dead_time.stands <= 9 < margins["baseline"].dead_time.fails + 2


def test_a_sweep_finds_the_worst_episode_and_its_crossings(result):
    (sweep,), loops = result[0].sweeps, result[0].loops
    assert sweep.worst(loops)[0] == 2
    assert [loops.crossings(played["policy"]).any() for played in sweep.responses] == [False, True, True]
    assert "mean return at delay=2" in str(result[0])


def test_the_page_stands_alone_and_keeps_names_as_text(result):
    page = result[1]
    assert "mean return is below the baseline&#x27;s at 2." in page
    assert "crossed a limit in 6 of all 12 episodes" in page
    assert ("&lt;i&gt;flow" in page, "<i>" in page) == (True, False)
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data"] * 3
