import io
import json
import os
import subprocess
import sys
from pathlib import Path

import chores
import pytest

from upslope.agents import registry
from upslope.cli import shell
from upslope.cli.main import app
from upslope.training.scoring import closing
from upslope.training.settings import config
from upslope.training.settings.plan import make_plan

SMALL = ["--agent", "ddpg", "--steps", "200", "--set", "hidden=16,16", "--set", "Batch-Size=32", "--set", "warmup=64"]
PLANT = """
import os
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.wrappers import TimeLimit

class Noisy(PendulumEnv):
    def step(self, action):
        if self.g < 0:
            raise RuntimeError("negative gravity")
        return super().step(action)

def make(g=10.0):
    print("hello from Python")
    os.write(1, b"hello from C")
    return TimeLimit(Noisy(g=g), 20)
"""


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plant.py").write_text(PLANT)

    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_:
            app(list(arguments))
        out, err = capfd.readouterr()
        assert exit_.value.code == status, err
        return err if status else json.loads(out) if "--json" in arguments else out

    return call


def test_train_evaluate_and_repeat_from_the_saved_settings(command):
    env_args = ["--env-arg", "g=3", "--env-arg", "max_episode_steps=20"]
    first = command("train", "Pendulum-v1", *SMALL, "--seed", "5", *env_args, "--json")
    assert (first["steps"], first["out"], first["settings"]["hidden"]) == (200, "runs/Pendulum-v1-1", [16, 16])
    names = {path.name for path in Path(first["out"]).iterdir()}
    assert names >= {"settings.toml", "policy.safetensors", "checkpoint.safetensors", "metrics.csv", "curve.png"}
    scored = command("evaluate", first["out"], "--episodes", str(first["episodes"]), "--seed", "5", "--json")
    assert scored["mean_return"] == first["mean_return"]
    again = command("train", "Pendulum-v1", "--config", f"{first['out']}/settings.toml", "--json")
    assert (again["out"], again["mean_return"]) == ("runs/Pendulum-v1-2", first["mean_return"])


def test_own_environment_pause_and_resume(command):
    paused = command("train", "plant.py:make", *SMALL, "--stop-at", "90", "--out", "my run")
    assert "upslope resume 'my run' --env plant.py:make" in paused
    assert "--env" in command("evaluate", "my run", status=2)
    assert command("resume", "my run", "--env", "plant.py:make", "--json")["steps"] == 200
    assert "over 3 episodes" in command(
        "evaluate", "my run/policy.safetensors", "--env", "plant.py:make", "--episodes", "3"
    )


def test_check_answers_with_its_exit_status(command):
    assert "no faults" in command("check", "plant.py:make", "--steps", "50")
    report = command("check", "CartPole-v1", "--json")
    assert (report["passed"], report["agent"], report["faults"]) == (True, "ppo", [])
    command("check", "probes:PythonProbe", "--env-arg", "nan_at=3", status=1)


def test_evaluate_makes_a_video(command):
    command("train", "upslope/Pendulum-v1", *SMALL, "--stop-at", "0", "--out", "run")
    assert ".gif or .mp4" in command("evaluate", "run", "--video", "a.avi", status=2)
    assert "Video: a.gif" in command("evaluate", "run", "--video", "a.gif", "--max-steps", "2", "--episodes", "1")
    assert Path("a.gif").read_bytes().startswith(b"GIF89a")


@pytest.mark.slow
def test_train_in_workers(command):
    assert command("train", "plant.py:make", *SMALL, "--workers", "2", "--json")["settings"]["num_envs"] == 2


@pytest.mark.parametrize(("steps", "episodes"), [(100, 1), (5_000, 10), (100_000, 10), (400_000, 20)])
def test_the_closing_score_of_long_episodes_grows_with_the_run(steps, episodes, monkeypatch):
    """For episodes of 2,000 steps, with every count of steps scaled down alike."""
    scale = 20
    monkeypatch.setattr(closing, "STEPS", closing.STEPS // scale)
    run = chores.train(chores.Chore, env_args={"length": 2_000 // scale}, stop_at=0)
    run.steps = steps // scale
    run.seconds = 1e6
    run.policy.origin.env["episode_cap"] = 10_000
    assert len(closing.closing_scores(run).last.returns) == episodes


def test_an_exception_in_the_users_environment_is_not_caught(command):
    with pytest.raises(RuntimeError, match="negative gravity"):
        command("train", "plant.py:make", *SMALL, "--env-arg", "g=-1")
    assert not list(Path("runs").iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "Pendulum-v1", "--set", "lerning_rate=0.1"], "Did you mean 'learning_rate'"),
        (["train", "Pendulum-v1", "--set", "discount=high"], "discount must be a number"),
        (["train", "Pendulum-v1", "--set", "discount=0,9"], "discount must be a number"),
        (["train", "Pendulum-v1", "--set", "discount"], "name=value"),
        (["train", "Pendulum-v1", "--agent", "td4"], "Did you mean 'td3'"),
        (["train", "Pendulum-v1", "--steps", "0"], "steps must be"),
        (["train", "Pendulum-v1", "--seed", "-1"], "seed must be"),
        (["train", "Pendulum-v1", "--config", "plant.py"], "Cannot read plant.py"),
        (["train", "Pendulum-v1", "--out", "plant.py"], "Cannot use plant.py"),
        (["train", "CartPole-v1", "--agent", "td3"], "Use dqn"),
        (["train", "Pendulum-v1", "--workers", "-1"], "must be a whole number"),
        (["train", "Pendulum-v1", "--device", "tpu"], "JAX has no tpu device"),
        (["check", "Absent-v0"], "Unknown environment"),
        (["evaluate", "plant.py"], "not an upslope policy"),
        (["evaluate", "absent"], "no policy at absent"),
        (["resume", "."], "not a run folder"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_nothing_behind(command, arguments, message):
    err = command(*arguments, status=2)
    assert message in err
    assert len(err.splitlines()) == 1
    assert not list(Path().glob("runs/*"))


def test_a_config_as_windows_saves_it(tmp_path):
    (tmp_path / "c.toml").write_bytes(b'\xef\xbb\xbf# mine\r\n\r\nLearning-Rate = 1e-3\r\n[env_args]\r\nG = "x"\r\n')
    assert config.read(tmp_path / "c.toml") == ({"learning_rate": 1e-3}, {"G": "x"})


def test_list(command):
    listed = command("list", "--json")
    assert listed["agents"].keys() == registry.AGENTS.keys()
    assert "actor_delay" in command("list", "td3")
    for tuned in listed["recipes"].values():
        for name, settings in tuned.items():
            assert make_plan(name, settings).steps == settings["steps"]


def test_help_and_list_import_no_heavy_library():
    script = Path(sys.executable).with_name("upslope")
    for argument in ("--help", "list"):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", script, argument], capture_output=True, text=True, check=True
        )
        assert "train" in done.stdout or "Agents" in done.stdout
        assert not {"gymnasium", "numpy", "jax"} & {
            line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
        }


def test_the_closing_score_of_an_endless_task_is_brief_and_marked(command):
    out = command("train", "chores:Chore", "--steps", "1100", "--set", "eval_every=1100", "--env-arg", "wage=1")
    assert "Mean return 110 ± 0 over 2 episodes, 2 of them cut off unfinished at 110 steps." in out
    paused = command("train", "chores:Chore", "--steps", "400", "--set", "eval_every=200", "--stop-at", "200", "--json")
    assert (paused["mean_return"], paused["capped"]) == (0, 1)


def test_the_closing_lines_name_the_best_policy_if_it_is_better_on_fresh_episodes(command):
    out = command("train", "chores:Souring", "--steps", "1000", "--set", "eval_every=200", "--set", "discount=0")
    assert "is better on 100 fresh episodes: 1, against 0." in out
    assert "Policy: runs/Souring-1/best.safetensors" in out


def test_slow_episodes_are_not_played_again_for_the_best_policy(command, monkeypatch):
    monkeypatch.setattr(closing, "SLOW_SECONDS", 0)
    monkeypatch.setattr(closing, "SLOW_SHARE", 0)
    out = command("train", "chores:Souring", "--steps", "1000", "--set", "eval_every=200", "--set", "discount=0")
    assert "in best.safetensors, scored higher during the run" in out


def test_the_closing_lines_give_the_sampled_score_where_it_differs(command):
    tiny = ["--agent", "a2c", "--set", "hidden=4", "--set", "learning_rate=0", "--steps", "400"]
    found = command("train", "chores:Alternate", *tiny, "--out", "run", "--json")
    assert found["mean_return"] == -30
    assert found["sampled"]["mean_return"] == pytest.approx(-3, abs=0.5)
    again = ["--env", "chores:Alternate", "--sample", "--episodes", str(found["sampled"]["episodes"]), "--json"]
    assert command("evaluate", "run", *again)["mean_return"] == found["sampled"]["mean_return"]


def test_the_closing_score_is_on_the_evaluation_environment(command):
    out = command("train", "chores:Chore", "--steps", "400", "--env-arg", "length=2", "--eval-env", "chores:Alternate")
    assert "Mean return -30 " in out
    assert "--eval-env chores:Alternate" in out


def test_with_no_second_copy_the_closing_score_is_of_training_episodes(command):
    assert "Mean return 3 in recent training episodes." in command("train", "chores:Licensed", "--steps", "400")


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_is_spelt_out_in_a_narrow_encoding(encoding, monkeypatch):
    narrow = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", narrow)
    monkeypatch.setattr(sys, "stderr", None)
    shell.print_in_any_encoding()
    print("λ ← 温 ±", flush=True)
    assert narrow.buffer.getvalue().decode(encoding) in ("lambda < \\u6e29 ±\n", "lambda < \\u6e29 +/-\n")


def test_the_command_prints_into_a_narrow_pipe():
    variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output([sys.executable, "-m", "upslope", "solve", "CliffWalking-v1"], env=variables)
    assert b"> > v" in printed


def test_a_printed_command_is_quoted_for_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    typed = shell.command("resume", r"runs\a-1", r"C:\my runs\a", "R&D.py:Tank")
    assert typed == r'resume runs\a-1 "C:\my runs\a" "R&D.py:Tank"'
