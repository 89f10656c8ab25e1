import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from upslope.envs.registry import ENVIRONMENTS, built_in


@pytest.mark.filterwarnings("ignore:.*(recommend|infinity)")
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_passes_gymnasiums_checker_and_renders(name):
    env = gymnasium.make(name, render_mode="rgb_array")
    assert env.spec.max_episode_steps == built_in(name)().max_episode_steps
    check_env(env.unwrapped)
    env.reset(seed=0)
    picture = env.render()
    assert (picture.shape, picture.dtype) == ((400, 400, 3), np.uint8)
    assert picture.std() > 0
