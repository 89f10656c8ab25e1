import tracemalloc

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence
from probes import CompiledProbe, PythonProbe, train

import upslope


def picture(episode_step):
    return np.full((31, 45, 3), (40 * episode_step % 256, 200, 0), np.uint8)


class Drawn(PythonProbe):
    def __init__(self, render_mode=None, rate=25, length=5, **parameters):
        super().__init__(**parameters)
        self.render_mode, self.metadata, self.length = render_mode, {"render_fps": rate}, length

    def step(self, action):
        return *super().step(action)[:3], self.episode_step == self.length, {}

    def render(self):
        return picture(self.episode_step) if self.render_mode == "rgb_array" else None


@pytest.fixture(scope="module")
def policy():
    return train(PythonProbe, stop_at=0).policy


def pictures(path):
    if path.suffix == ".gif":
        with Image.open(path) as video:
            return np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(video)])
    reader = imageio_ffmpeg.read_frames(path)
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])


@pytest.mark.parametrize("name", ["a.gif", "-a b.mp4"])
@pytest.mark.filterwarnings("ignore:os.fork")  # from the package's reader, which only this test uses
def test_the_first_episode_is_recorded_and_the_scores_are_unchanged(policy, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env_args = {"penalty": 1, "slope": 1, "spread": 1}
    result = upslope.evaluate(policy, Drawn, 3, env_args=env_args, video=name)
    np.testing.assert_array_equal(result.returns, upslope.evaluate(policy, Drawn, 3, env_args=env_args).returns)
    np.testing.assert_allclose(
        pictures(tmp_path / name)[:, 9, 9], [picture(episode_step)[0, 0] for episode_step in range(6)], atol=6
    )
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_compiled_environments_video_is_of_its_first_scored_episode(policy, tmp_path):
    shown = []

    class Paying(CompiledProbe):
        def step(self, state, action, key):
            return super().step(state, action, key)[0], state[0][0], False

        def render(self, state):
            shown.append(state[0][0])
            return picture(int(state[1]))

    result = upslope.evaluate(policy, Paying(spread=1), 3, video=tmp_path / "a.gif")
    assert len(pictures(tmp_path / "a.gif")) == 6
    assert sum(shown[:-1]) == pytest.approx(result.returns[0], abs=1e-5)


def test_a_vector_environments_first_is_recorded(policy, tmp_path):
    env = gymnasium.vector.SyncVectorEnv([lambda: Drawn("rgb_array", length=3), lambda: Drawn("rgb_array")])
    upslope.evaluate(policy, env, 4, video=tmp_path / "a.gif")
    assert len(pictures(tmp_path / "a.gif")) == 3


def test_a_long_fast_gif_keeps_its_speed_in_little_memory(policy, tmp_path):
    class Noisy(Drawn):
        def render(self):
            return self.np_random.integers(256, size=(100, 100, 3), dtype=np.uint8)

    upslope.evaluate(policy, Noisy, 1, video=tmp_path / "a.gif")  # for its imports
    tracemalloc.start()
    upslope.evaluate(policy, Noisy, 1, env_args={"rate": 125, "length": 999}, video=tmp_path / "a.gif")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "a.gif").stat().st_size / 3
    with Image.open(tmp_path / "a.gif") as video:
        delays = [frame.info["duration"] for frame in ImageSequence.Iterator(video)]
    assert min(delays) >= 20
    assert sum(delays) == pytest.approx(8000, abs=30)


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (PythonProbe, "render_mode='rgb_array'"),
        (Drawn(), "render_mode='rgb_array'"),
        (Drawn("rgb_array", nan_at=3), "reward is nan"),
    ],
)
def test_a_failure_leaves_an_earlier_video_as_it_was(policy, env, message, name, tmp_path):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(upslope.UpslopeError, match=message):
        upslope.evaluate(policy, env, 1, video=tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
