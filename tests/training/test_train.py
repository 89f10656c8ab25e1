import contextvars
import random
import signal
import sqlite3
import threading

import jax
import numpy as np
import pytest
from probes import PythonProbe, probe, same_state, small, stored, train

import upslope
from upslope.compiling import streams
from upslope.envs.loading.source import Source
from upslope.training import trainer
from upslope.training.builder import RunBuilder
from upslope.training.drivers import state
from upslope.training.settings.plan import make_plan

both_kinds = pytest.mark.parametrize("kind", ["python", "compiled"])


@both_kinds
def test_several_environments_stop_at_the_last_multiple(kind):
    run = train(probe(kind), steps=5003, num_envs=4)
    assert run.steps == run.metrics[-1]["step"] == 5000
    assert not run.paused


def test_a_budget_too_small_for_one_update_is_refused(tmp_path):
    with pytest.raises(upslope.UpslopeError, match="first update at step 96"):
        train(probe("python"), steps=95, out=tmp_path)
    assert train(probe("python"), steps=96, out=tmp_path).metrics[-1]["updates"] > 0


@both_kinds
def test_transitions_hold_the_true_successor_and_never_span_a_reset(kind):
    run = train(probe(kind, spread=1))
    obs, next_obs, episode_step = (
        stored(run, "obs")[:, 0, 0],
        stored(run, "next_obs")[:, 0, 0],
        stored(run, "episode_step")[:, 0],
    )
    np.testing.assert_array_equal(episode_step, np.arange(len(episode_step)) % 5)
    np.testing.assert_array_equal(next_obs[:-1] == obs[1:], episode_step[1:] > 0)
    np.testing.assert_array_equal(stored(run, "truncated")[:, 0], episode_step == 4)


@both_kinds
def test_evaluation_logging_and_chunking_change_nothing(kind, monkeypatch):
    env, before = probe(kind, penalty=1, spread=1), (np.random.get_state()[1].copy(), random.getstate())
    quiet = train(env)
    monkeypatch.setattr(trainer, "CHUNK_SECONDS", 1e-3)
    busy = train(env, eval_every=300, settings={"log_every": 77})
    assert same_state(quiet, busy)
    assert [row["step"] for row in busy.metrics if row["eval_return"] is not None] == [*range(300, 2000, 300), 2000]
    assert np.array_equal(np.random.get_state()[1], before[0])
    assert random.getstate() == before[1]


def test_no_two_environments_share_a_stream():
    made = []

    def make():
        made.append(PythonProbe())
        return made[-1]

    for seed in range(10):
        policy = train(make, seed=seed, num_envs=8, stop_at=8).policy
        upslope.evaluate(policy, make, episodes=8, seed=seed)
    seeds = [seed for env in made for seed in env.seeds if seed is not None]
    assert len(seeds) == len(set(seeds)) == 160
    keys = np.concatenate([streams.key_data(seed) for seed in range(10)])
    assert len(np.unique(keys, axis=0)) == len(keys)


@both_kinds
def test_metrics_report_true_returns(kind):
    rows = train(probe(kind, pay=1000), eval_every=1000).metrics
    assert {row["train_return"] for row in rows} == {5000}
    assert sum(row["episodes"] for row in rows) == 1984 // 5
    assert rows[-1]["eval_return"] == 5000


def test_until_return_stops_at_the_first_evaluation_that_reaches_it():
    run = train(probe("python", penalty=1, best=0.6, terminate_after=1), eval_every=100, until_return=-0.01)
    scores = [row["eval_return"] for row in run.metrics if row["eval_return"] is not None]
    assert run.reached
    assert (
        max(scores[:-1])
        < -0.01
        <= scores[-1]
        == upslope.evaluate(run.policy, probe("python", penalty=1, best=0.6, terminate_after=1), 20).mean
    )


def test_a_lone_instance_is_never_used_for_evaluation():
    env = PythonProbe(pay=1)
    run = train(env, eval_every=500, until_return=5)
    assert env.steps == run.steps == 500
    assert (run.mean_return, run.metrics[-1]["eval_return"], env.closed) == (5, None, False)
    assert train(lambda: env, eval_every=500).metrics[-1]["eval_return"] is None
    assert train(env, eval_env=probe("python", pay=2), eval_every=500).mean_return == 10
    with pytest.raises(upslope.UpslopeError, match="separate environment"):
        train(env, eval_env=env, eval_every=500)


def test_the_environment_is_stepped_on_the_callers_thread_and_closed():
    marker, made, heard = contextvars.ContextVar("marker"), [], []
    marker.set(threading.get_ident())

    class Fussy(PythonProbe):
        def __init__(self):
            super().__init__()
            self.database = sqlite3.connect(":memory:")
            made.append(self)

        def reset(self, **options):
            signal.signal(signal.SIGINT, self.hear)
            return super().reset(**options)

        def hear(self, number, frame):
            heard.append(self.steps)

        def step(self, action):
            self.database.execute("select 1")
            if self.steps == 700:
                signal.raise_signal(signal.SIGINT)
            assert marker.get() == threading.get_ident()
            return super().step(np.asarray(jax.numpy.clip(action, -1, 1)))

    try:
        assert train(Fussy, eval_every=1000).steps == 2000
        assert signal.getsignal(signal.SIGINT) == made[1].hear
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    assert heard
    assert [env.closed for env in made] == [True, True]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (([np.inf], 0.0, False, False, {}), "entry 0 of the observation is inf"),
        (([0, 0], 0.0, False, False, {}), r"shape \(2,\)"),
        (([0], 0.0, False, {}), "terminated, truncated, info"),
        (([0], [1, 2], False, False, {}), "reward must be one number"),
        (([0], 0.0, np.ones(2), False, {}), "terminated, truncated, info"),
    ],
)
def test_malformed_steps_are_explained(result, message):
    env = PythonProbe()
    env.step = lambda action: result
    with pytest.raises(upslope.EnvError, match=message):
        train(env)


def test_a_name_takes_the_recipe_and_an_object_is_used_as_given(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = upslope.training.settings.recipes.find("Pendulum-v1", None)
    assert upslope.train("Pendulum-v1", stop_at=0).plan.steps == recipe["steps"]
    assert "with its recipe" in capsys.readouterr().err
    run = upslope.train("Pendulum-v1", upslope.SAC(), stop_at=0)
    assert (
        (run.agent.batch_size, run.plan.steps) == (upslope.SAC().batch_size, 50_000) != (recipe["batch_size"], 50_000)
    )
    assert "default budget" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    assert jax.config.jax_compilation_cache_dir is None


def test_new_rates_and_seeds_need_no_recompile(monkeypatch):
    for kind in ("python", "compiled"):
        train(probe(kind), small(discount=0.9), stop_at=100)
    monkeypatch.setattr(upslope.TD3, "update", None)  # tracing it again would now fail
    for kind in ("python", "compiled"):
        train(probe(kind, pay=3), small(learning_rate=0.01, discount=0.5), seed=9, stop_at=100)
    with pytest.raises(TypeError, match="not callable"):
        train(probe("python"), small(batch_size=31), stop_at=100)


@pytest.mark.slow
def test_a_new_budget_needs_no_recompile(monkeypatch):
    train(probe("python"), small("sac"), steps=300_000, stop_at=100)
    monkeypatch.setattr(upslope.SAC, "update", None)
    assert train(probe("python"), small("sac"), steps=900_000, stop_at=100).steps == 100


@both_kinds
def test_the_replay_buffer_is_never_copied(kind):
    plan, builder = make_plan(small(), {"steps": 1_000_000, "eval_every": 0}), RunBuilder(Source(probe(kind)), None)
    builder.build(plan, None, False)
    driver, zero = builder.driver, np.int32(0)
    if kind == "python":
        program = driver._learn.lower(driver._rate_leaves, driver._keys, None, driver._learner, driver._table.take(0))
    else:
        program = driver.program.lower(driver.setup, driver.state(), zero, zero)
    assert program.compile().memory_analysis().temp_size_in_bytes < 500_000  # its smallest array has a million bytes
    running = trainer.Trainer(builder, None, None, upslope.reports.progress.Progress(False))
    running._advance(100, [])  # the first call moves the buffer out of NumPy's memory
    where = state.on_host(driver.learner).agent.replay.rows.obs.ctypes.data
    running._advance(12_000, [])
    assert state.on_host(driver.learner).agent.replay.rows.obs.ctypes.data == where
