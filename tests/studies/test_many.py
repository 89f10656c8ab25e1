import jax
import numpy as np
import pytest
from probes import CompiledProbe, probe, small, train

import upslope
from upslope.common import machine

ENV = probe("compiled", penalty=1, best=0.3, slope=0.4, spread=1)
OBS = np.float32([[-0.5], [0.5]])


class Wobbly(CompiledProbe):
    def __init__(self):
        super().__init__(penalty=1, best=0.3, spread=1)

    def step(self, state, action, key):
        state, reward, _ = super().step(state, action, key)
        return state, reward, jax.random.bernoulli(jax.random.fold_in(key, 1), 0.3)


# Two threads would both compile TD3.
@pytest.mark.parametrize(("name", "cores"), [("copdac-q", 2), pytest.param("td3", 1, marks=pytest.mark.slow)])
def test_a_member_is_the_same_run_as_alone_and_a_diverged_one_spoils_no_other(name, cores, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    members = [
        (small(name), 1),
        (small(name, reckless=True), 1),
        (small(name, discount=0.5), 2),
        (small(name), 3),
        (small(name), 4),
    ]
    counted = []
    results = upslope.train_many(ENV, members, steps=300, evaluations=3, episodes=4, on_progress=counted.append)
    assert [(run.seed, run.diverged_at) for run in results] == [(1, None), (1, 150), (2, None), (3, None), (4, None)]
    assert sum(counted) == 5 * 300
    assert results[1].policy is None
    assert np.isnan(results[1].returns).tolist() == [False, True, True]
    for i in (0, 2, 4):
        agent, seed = members[i]
        alone = train(ENV, agent, seed=seed, stop_at=300).policy
        np.testing.assert_allclose(results[i].policy(OBS), alone(OBS), atol=2e-3)
        assert results[i].returns[-1] == pytest.approx(upslope.evaluate(alone, ENV, 4, seed=seed).mean, abs=0.02)


@pytest.mark.slow
def test_members_whose_counters_part_ways_are_still_the_runs_alone(one_batch):
    """REINFORCE makes no update after a rollout in which no episode ended, and these end at random."""
    members = [(small("reinforce", horizon=2), seed) for seed in range(3)]
    results = upslope.train_many(Wobbly(), members, steps=200, evaluations=2)
    alone = [train(Wobbly(), agent, seed=seed, steps=200) for agent, seed in members]
    counters = [name for name, array in alone[0].arrays.items() if array.ndim == 0 and array.dtype.kind == "i"]
    assert any(len({int(run.arrays[name]) for run in alone}) > 1 for name in counters if name.startswith("agent/"))
    for member, run in zip(results, alone, strict=True):
        np.testing.assert_allclose(member.policy(OBS), run.policy(OBS), atol=2e-3)


def test_members_may_differ_in_kind_and_keep_their_order(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    names = ["copdac-q", "copdac-q", "copdac-b", "copdac-q", "copdac-q", "copdac-q"]  # five, for the program above
    members = [(small(name), seed) for seed, name in enumerate(names)]
    results = upslope.train_many(ENV, members, steps=300, evaluations=3, episodes=4)
    assert [(run.seed, run.agent.name) for run in results] == list(enumerate(names))


def test_python_environments_are_refused():
    with pytest.raises(upslope.UpslopeError, match="compiled environment"):
        upslope.train_many("Pendulum-v1", [(upslope.COPDACQ(), 0)], steps=100)
