"""An agent from outside the package can do all that a built-in one can, and its mistakes are named."""

import ast
import json
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple
from unittest import SkipTest

import jax
import jax.numpy as jnp
import numpy as np
import own_agent
import pytest
from own_agent import PQN
from policy.exported import assert_follows, both_formats
from probes import DiscretePythonProbe, PythonProbe, probe, same_state, small, train

import upslope
from upslope import testing
from upslope import toolkit as tk
from upslope.cli.main import app
from upslope.cli.studies import parse_agents
from upslope.testing import contract

EXAMPLE = Path(own_agent.__file__)
PAGE = EXAMPLE.parent.parent / "docs" / "extending.md"
SMALL = {"hidden": (16,), "horizon": 16, "learning_rate": 0.003, "exploration_steps": 500}
VARIED = {"penalty": 1, "slope": 0.5, "spread": 1}
OBSERVATIONS = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]


# The example.


def test_the_example_needs_only_the_toolkit():
    imports = [node for node in ast.parse(EXAMPLE.read_text("utf-8")).body if "import" in type(node).__name__.lower()]
    assert [text for text in map(ast.unparse, imports) if "upslope" in text] == ["from upslope import toolkit as tk"]


def test_the_page_quotes_the_whole_example_and_names_the_whole_toolkit():
    def lines(code):
        return [line.strip() for line in code.splitlines() if line.strip()]

    page, example = PAGE.read_text("utf-8"), EXAMPLE.read_text("utf-8")
    quoted = "".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL))
    assert lines(quoted) == lines(example[example.index("class State") :])
    table = page[page.index("| For | Names |") :].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(tk.__all__)


def test_it_passes_the_contract():
    assert testing.check_agent(PQN(**SMALL)) == {check.__name__: "passed" for check in testing.CHECKS}


@pytest.mark.usefixtures("optimised")
def test_it_learns_to_balance_a_pole():
    run = upslope.train("upslope/CartPole-v1", PQN, eval_every=0, progress=False)
    assert max(row["train_return"] or 0 for row in run.metrics) > 300  # random actions get about 22


@pytest.fixture(scope="module")
def whole():
    return train(probe("python", True, **VARIED), PQN(**SMALL))


def test_a_trainee_learns_what_train_does(whole):
    env = DiscretePythonProbe(**VARIED)
    expected = train(env, PQN, settings=SMALL)
    assert same_state(expected, whole)
    with upslope.Trainee(env.observation_space, env.action_space, PQN(**SMALL), steps=2000, progress=False) as trainee:
        for seed in list(env.seeds):
            obs, _ = env.reset(seed=seed)
            ended = False
            while not (ended or trainee.finished):
                obs, reward, terminated, truncated, _ = env.step(trainee.act(obs))
                trainee.observe(obs, reward, terminated, truncated)
                ended = terminated or truncated
    learnt = [name for name in whole.arrays if name.startswith("agent")]
    assert learnt
    assert all(np.array_equal(trainee.run.arrays[name], whole.arrays[name]) for name in learnt)


def test_its_folder_resumes_with_like_and_not_without(whole, tmp_path):
    env = probe("python", True, **VARIED)
    train(env, PQN(**SMALL), stop_at=1003, out=tmp_path)
    for like in (None, small("dqn")):
        with pytest.raises(upslope.UpslopeError, match=r"your own class, PQN.*like=PQN"):
            upslope.resume(tmp_path, env, like=like)
    with pytest.raises(upslope.UpslopeError, match="like must be an agent or its class"):
        upslope.resume(tmp_path, env, like="pqn")
    resumed = upslope.resume(tmp_path, env, like=PQN(), replay_episode=True, progress=False)
    assert resumed.agent == whole.agent  # the settings are the run's, and not those of `like`
    assert same_state(resumed, whole)


@both_formats
def test_its_policy_exports(whole, exported, tmp_path):
    actions = assert_follows(exported(whole.policy, tmp_path), whole.policy, list(OBSERVATIONS))
    assert len(set(actions)) > 1


def test_its_policy_runs_without_its_code(whole, tmp_path):
    whole.policy.save(tmp_path / "policy.safetensors")
    program = """
        import sys, numpy, upslope
        print(upslope.load(".")(numpy.linspace(-1, 1, 9)[:, None]).tolist())
        assert not {"own_agent", "jax"} & set(sys.modules)
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], cwd=tmp_path)
    assert json.loads(printed) == whole.policy(OBSERVATIONS).tolist()


class Annealed(upslope.SAC):
    cooling: float = tk.setting(0.0, tk.checks.fraction, "How far the temperature is lowered")

    def alpha(self, networks):
        return (1 - self.cooling) * super().alpha(networks)


def test_a_subclass_of_sac_resumes_as_that_subclass(tmp_path):
    agent, env = Annealed(**small("sac").settings(), cooling=0.5), probe("python", **VARIED)
    train(env, agent, stop_at=103, out=tmp_path)
    for like in (None, small("sac")):
        with pytest.raises(upslope.UpslopeError, match="your own class, Annealed"):
            upslope.resume(tmp_path, env, like=like)
    resumed = upslope.resume(tmp_path, env, like=Annealed, stop_at=200, replay_episode=True, progress=False)
    assert (type(resumed.agent), resumed.agent.cooling) == (Annealed, 0.5)
    assert same_state(resumed, train(env, agent, stop_at=200))


def test_its_settings_are_shown_though_a_built_in_ignores_one_of_that_name(capsys):
    class Noisy(PQN):
        noise: float = tk.setting(0.25, tk.checks.positive, "For discrete actions, the built-in agents have no use")

    train(DiscretePythonProbe, Noisy(), stop_at=0, progress=True)
    assert re.search(r"noise\W+0\.25", capsys.readouterr().err)


# The command line.


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "mine.py")

    def call(text, status=0):
        with pytest.raises(SystemExit) as stopped:
            app(shlex.split(text))
        out, err = capfd.readouterr()
        assert stopped.value.code == status, err
        return err if status else out

    return call


ENV = "probes:DiscretePythonProbe"
SET = "--set hidden=16 --set horizon=16"


def test_the_closing_lines_say_how_to_resume(command):
    out = command(f"train {ENV} --agent own_agent:PQN {SET} --set eval_every=0 --steps 200 --stop-at 100 --out run")
    again = out.partition("To continue: upslope ")[2].strip()
    assert again == f"resume run --env {ENV} --agent own_agent:PQN"
    assert "--agent file.py:PQN" in command(f"resume run --env {ENV}", status=2)
    out = command(again)
    assert "Trained for 200 steps" in out
    assert f"{again} --steps 400" in out


def test_compare_takes_a_class_with_settings(command):
    agents = parse_agents("td3:noise=0.1,mine.py:PQN:hidden=8,8:Horizon=4,own_agent:PQN", {})
    built_in, from_file, from_module = agents.values()
    assert built_in == {"agent": "td3", "noise": 0.1}
    assert from_file.pop("agent").__name__ == "PQN"
    assert from_file == {"hidden": (8, 8), "horizon": 4}
    assert from_module == {"agent": PQN}
    label = "mine.py:PQN:learning_rate=0.003"
    out = command(f"compare {ENV} --agents {label} {SET} --steps 100 --seeds 1 --episodes 1 --cores 1 --json")
    assert json.loads(out)["failed"] == 0
    assert label in out


def test_tune_takes_a_class_and_says_how_to_train_with_the_result(command):
    sizes = "--steps 100 --trials 1 --seeds 1 --check-seeds 1 --episodes 1 --cores 1"
    out = command(f"tune {ENV} --agent mine.py:PQN {SET} {sizes} --out study")
    again = out.partition("To train with them: upslope ")[2].strip()
    assert again == f"train {ENV} --agent mine.py:PQN --config study/best.toml"
    settings = json.loads(command(f"{again} --stop-at 0 --json"))["settings"]
    assert (settings["agent"], settings["hidden"], settings["steps"]) == ("pqn", [16], 100)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"train {ENV} --agent mine.py", "as file.py:MyAgent"),
        (f"train {ENV} --agent absent.py:PQN", "no file absent.py"),
        (f"train {ENV} --agent absent:PQN", "no module named 'absent'"),
        (f"train {ENV} --agent mine.py:PQM", "Choose from: PQN"),
        (f"train {ENV} --agent mine.py:State", "not a subclass"),
        (f"train {ENV} --agent mine.py:PQN --set epoch=2", "Did you mean 'epochs'"),
        ("train probes:PythonProbe --agent mine.py:PQN", "pqn needs Discrete actions"),
        ("resume . --agent sac", "as file.py:MyAgent"),
    ],
)
def test_a_wrong_command_is_explained(command, text, message):
    assert message in command(text, status=2)


@pytest.mark.parametrize("text", [f"train {ENV} --config named.toml", f"compare {ENV} --agents named.toml"])
def test_a_file_of_settings_runs_no_code_that_it_names(command, text):
    Path("marker.py").write_text("open('ran', 'w').close()")
    Path("named.toml").write_text('agent = "marker.py:PQN"')
    assert "never run code" in command(text, status=2)
    assert not Path("ran").exists()


# Mistakes.


class Counted(NamedTuple):
    weights: tk.Array
    updates: tk.Array


class Idle(tk.Agent):
    """The least that follows the interface."""

    name = "idle"
    horizon = 4
    rate: float = tk.setting(0.1, tk.checks.fraction, "Unused")

    def init(self, task, rng):
        return Counted(np.zeros((task.layout.size, task.actions.outputs), np.float32), np.zeros((), np.int32))

    def behaviour(self, state):
        return (tk.Dense(state.weights, state.weights[0]),)

    def act(self, behaviour, noise_state, obs, noise, step):
        return tk.forward(behaviour, obs) + noise, noise_state

    def learn(self, state, rollout, step, key):
        return state._replace(updates=state.updates + 1)

    def heads(self, state, action_size):
        return tk.Heads((), self.behaviour(state))


def variant(annotations=None, **members):
    return type("Mine", (Idle,), members | {"__annotations__": annotations or {}, "__module__": __name__})


def starting_with(updates, **members):
    return variant(init=lambda self, task, rng: Idle.init(self, task, rng)._replace(updates=updates), **members)


def learning(change):
    return variant(learn=lambda self, state, rollout, step, key: change(self, state))


def acting(result):
    return variant(act=lambda self, behaviour, noise_state, obs, noise, step: result(obs, noise_state))


def deploying(heads):
    return variant(heads=lambda self, state, action_size: heads)


def without(missing):
    members = {name: vars(Idle)[name] for name in ("name", "horizon", "init", "behaviour", "act", "learn", "heads")}
    del members[missing]
    return type("Mine", (tk.Agent,), members)


def count_once(self, state, rollout, step, key):
    return state._replace(updates=jnp.int32(1))


WIDE = tk.Dense(np.zeros((1, 2), np.float32), np.zeros(2, np.float32))
MISTAKES = {
    "Mine needs a name": without("name"),
    "Mine needs a horizon": without("horizon"),
    "Mine must define heads": without("heads"),
    "Mine.horizon must be a whole number": variant(horizon=0),
    "Did you mean 'Discrete'": variant(takes="discrete"),
    "belongs to a built-in": variant(name="SAC"),
    "Mine.steps has the name of one of the run's": variant({"steps": int}, steps=tk.setting(3, tk.checks.whole(1), "")),
    "Mine.width is not a float, so declare it with setting(8": variant({"width": int}, width=8),
    "Mine.rate has no annotation": variant(rate=0.5),
    "Mine.init returned None": variant(init=lambda self, task, rng: None),
    "made state.updates a Python int": starting_with(0),
    "made state.updates float64": starting_with(np.zeros(())),
    "made state.updates a random key": starting_with(jax.random.key(0)),
    "turned state.updates from None into int32[]": starting_with(None, learn=count_once),
    "turned state.updates from int32[] into float32[]": learning(lambda _, s: s._replace(updates=s.updates + 0.5)),
    "turned state.weights from float32[1, 1] into float32[1]": learning(lambda _, s: s._replace(weights=s.weights[0])),
    "changed what holds state.updates": learning(lambda _, s: s._replace(updates=(s.updates,))),
    "learn returned None, not a Counted": learning(lambda _, s: None),
    "learn returned a tuple, not a Counted": learning(lambda _, s: (s, {})),
    "declare the setting with static=True. See line": learning(lambda self, s: s if self.rate > 0 else None),
    "Mine.act must return a pair": acting(lambda obs, noise_state: obs),
    "gave float32[3] as its output for a batch of 3": acting(lambda obs, noise_state: (obs[..., 0], noise_state)),
    "as its output for one observation": acting(lambda obs, noise_state: (obs.reshape(-1, 1), noise_state)),
    "gave None as its noise_state": acting(lambda obs, noise_state: (obs, None)),
    "cannot hand its arrays to NumPy": acting(lambda obs, noise_state: (np.tanh(obs), noise_state)),
    "returned a JAX array when given NumPy's": acting(lambda obs, noise_state: (jnp.tanh(obs), noise_state)),
    "first axis is num_envs": variant(draw_noise=lambda self, key, num_envs, actions, step: jnp.zeros(1)),
    "must return Heads": deploying(()),
    "must give action as a tuple of layers, not a Dense": deploying(tk.Heads((), WIDE)),
    "has a ufunc in action": deploying(tk.Heads((), (np.tanh,))),
    "its action head gives 2 numbers": deploying(tk.Heads((), (WIDE,))),
    "cannot use the name 'step'": variant(diagnostics=lambda self, state: {"step": state.updates}),
    "must give size as an array of no axes": variant(diagnostics=lambda self, state: {"size": state.weights}),
}


def test_the_least_agent_trains():
    assert train(PythonProbe, Idle, steps=40).arrays["agent/updates"] == 10


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_before_any_step(message):
    env = PythonProbe()
    with pytest.raises(upslope.UpslopeError, match=re.escape(message)):
        train(env, MISTAKES[message])
    assert env.steps == 0


# The contract fails the agents that it should.


class Careless(PQN):
    """Each fault is a float, so that they share one program."""

    stops_at_time_limits: float = tk.setting(0.0, tk.checks.fraction, "")
    ignores_termination: float = tk.setting(0.0, tk.checks.fraction, "")
    sign: float = tk.setting(1.0, tk.checks.number(), "")

    def learn(self, state, rollout, step, key):
        terminated = rollout.terminated | (rollout.truncated & (self.stops_at_time_limits > 0))
        terminated &= self.ignores_termination == 0
        return super().learn(
            state, rollout._replace(terminated=terminated, reward=self.sign * rollout.reward), step, key
        )


@pytest.mark.parametrize(
    ("fault", "check", "message"),
    [
        ({"stops_at_time_limits": 1}, contract.bootstraps_through_a_time_limit, r"10% of 10 .*stops at `truncated`"),
        ({"ignores_termination": 1}, contract.stops_bootstrapping_at_termination, r"3\.57 .*ignores `terminated`"),
        ({"ignores_termination": 1}, contract.values_a_single_step, r"10% of 1 .*ignores `terminated`"),
        ({"sign": -1}, contract.learns_the_best_action, r"within 0\.15 of 1, 0 .*sign of the loss"),
    ],
)
def test_a_wrong_update_fails_its_check(fault, check, message):
    with pytest.raises(AssertionError, match=message):
        check(testing.Subject(Careless(**SMALL, **fault)))


class Impure(Idle):
    """It starts from weights that no seed decides, and has no values."""

    starts = iter(range(1, 1000))

    def init(self, task, rng):
        state = super().init(task, rng)
        return state._replace(weights=state.weights + 0.01 * next(self.starts))


def test_one_error_lists_every_failure():
    with pytest.raises(AssertionError, match="idle failed 6 of 12 checks") as caught:
        testing.check_agent(Impure(), steps=40, learning_steps=40, reckless_settings={"rate": 1.0}, bootstraps=False)
    failures = dict(part.split(": ", 1) for part in str(caught.value).split("\n\n")[1:])
    assert "kept outside the state" in failures["a_pause_changes_nothing"]
    assert "has_values=False" in failures["the_saved_policy_is_the_policy"]
    assert "training finished" in failures["divergence_is_reported"]


def test_checks_that_cannot_apply_say_so():
    for check in (contract.bootstraps_through_a_time_limit, contract.divergence_is_reported):
        with pytest.raises(SkipTest, match="no setting called"):
            check(testing.Subject(Idle()))
    with pytest.raises(upslope.UpslopeError, match="steps=4000 or more"):
        testing.Subject(PQN(horizon=1000))
    with pytest.raises(AssertionError, match="a Python int"):
        testing.check_agent(starting_with(0)())


# The rest of the toolkit.


class Replayed(NamedTuple):
    actor: tk.TrainState
    critic: tk.TrainState
    target: tk.Params
    replay: tk.Replay
    units: tk.Units


class PlainDDPG(tk.Agent):
    name = "plain-ddpg"
    horizon = 2
    overlap = True
    discount: float = tk.setting(0.99, tk.checks.fraction, "")
    learning_rate: float = tk.setting(0.003, tk.checks.positive, "")

    def init(self, task, rng):
        actor = tk.TrainState.of((*tk.new_network(task, (16,), task.actions.size, rng), tk.Tanh()))
        critic = tk.TrainState.of(tk.new_network(task, (32, 32), 1, rng, extra_inputs=task.actions.size))
        replay = tk.Replay.empty(1000, task.num_envs, task.layout, task.actions.size)
        return Replayed(actor, critic, critic.params, replay, tk.Units.empty(task.layout, task.num_envs))

    def behaviour(self, state):
        return (*state.units.features(), *state.actor.network)

    def act(self, behaviour, noise_state, obs, noise, step):
        noise_state = tk.ornstein_uhlenbeck(noise_state, noise, 0.2)
        return tk.library(obs).clip(tk.forward(behaviour, obs) + 0.3 * noise_state, -1, 1), noise_state

    def learn(self, state, rollout, step, key):
        units, rollout = state.units.update(rollout, self.discount)
        replay = state.replay.add(rollout)
        batch = replay.sample(jax.random.bits(key, (64,)), 1, self.discount, units.scale)
        obs, next_obs = (tk.forward(units.features(), x) for x in (batch.obs, batch.next_obs))

        def q(critic, obs, action):
            return tk.forward(critic, jnp.concatenate([obs, action], -1))[:, 0]

        next_q = q(state.target.network, next_obs, tk.forward(state.actor.network, next_obs))
        target = batch.reward + batch.discount * next_q
        critic = state.critic.minimise(
            lambda network: (batch.weight * (q(network, obs, batch.action) - target) ** 2).mean(), self.learning_rate
        )
        actor = state.actor.minimise(
            lambda network: -q(critic.network, obs, tk.forward(network, obs)).mean(), self.learning_rate / 3
        )
        return Replayed(actor, critic, tk.soft_update(state.target, critic.params, 0.2), replay, units)

    def heads(self, state, action_size):
        scale = state.units.scale
        q = (*state.critic.network, tk.Scale(scale.unit))
        return tk.Heads(state.units.features(), state.actor.network, q, offset=scale.offset)


@pytest.mark.slow
def test_the_toolkit_is_enough_for_replay_and_continuous_actions():
    assert set(testing.check_agent(PlainDDPG()).values()) == {"passed"}
