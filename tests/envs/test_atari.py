import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from PIL import Image
from probes import same_state, train

import upslope
from upslope.training.saving import checkpoint

pytestmark = pytest.mark.slow

AGENT = upslope.DQN(filters=(4, 4), hidden=(16,), batch_size=8, warmup=200, updates_per_step=0.05)


@pytest.fixture(autouse=True)
def emulator():
    pytest.importorskip("ale_py")
    pytest.importorskip("cv2")


@pytest.mark.parametrize("stop_at", [301, 1203], ids=["first game", "later game"])
def test_pong_resumes_exactly(stop_at, tmp_path, capsys):
    train("ALE/Pong-v5", AGENT, out=tmp_path, stop_at=stop_at).close()
    assert (checkpoint.read(tmp_path, None).records[0]["emulator"] is None) == (stop_at == 301)
    assert same_state(upslope.resume(tmp_path), train("ALE/Pong-v5", AGENT))
    assert "fresh" not in capsys.readouterr().err


def test_a_policy_is_evaluated_and_recorded_on_the_same_id(tmp_path):
    train("ALE/Pong-v5", AGENT, steps=500, out=tmp_path)
    policy = upslope.load(tmp_path)
    assert (policy.observation_space.shape, policy.observations.layout.history) == ((84, 84), 4)
    result = upslope.evaluate(policy, episodes=1, video=tmp_path / "pong.gif")
    assert -21 <= result.mean <= -15
    with Image.open(tmp_path / "pong.gif") as video:
        assert (video.size, video.n_frames) == ((160, 210), result.lengths[0] + 1)
    assert upslope.evaluate(policy, gymnasium.make("ALE/Pong-v5"), 1).mean <= -15
    assert upslope.evaluate(policy, episodes=1, env_args={"max_episode_steps": 30}).lengths[0] == 30


def test_a_damaged_emulator_state_is_refused(tmp_path):
    run = train("ALE/Pong-v5", AGENT, out=tmp_path, stop_at=1203)
    run.close()
    run.records[0]["emulator"] = np.full(64, 7, np.uint8)
    checkpoint.write(run, tmp_path)
    with pytest.raises(upslope.UpslopeError, match="emulator state"):
        upslope.resume(tmp_path)


def test_the_emulators_own_vector_environment_trains():
    assert train(gymnasium.make_vec("ALE/Pong-v5", 2), AGENT, steps=400).steps == 400


@pytest.mark.parametrize(
    ("name", "env_args"), [("ALE/Backgammon-v5", {}), ("ALE/Pong-v5", {"continuous": True}), ("Pong-v4", {})]
)
def test_unusual_games_are_prepared_too(name, env_args):
    env = upslope.make(name, **env_args)
    assert env.reset(seed=0)[0].shape == env.step(env.action_space.sample())[0].shape == (84, 84)


def test_an_old_id_needs_no_import_first():
    subprocess.run([sys.executable, "-c", "import upslope; upslope.make('Pong-v4')"], check=True)


def test_a_users_own_change_to_the_pictures_is_not_bypassed():
    upslope.make("ALE/Pong-v5")
    game = gymnasium.make("ALE/Pong-v5")
    blind = gymnasium.wrappers.TransformObservation(game, np.zeros_like, game.observation_space)
    assert not upslope.make(blind).reset(seed=0)[0].any()
