import numpy as np
from mushroom_rl.algorithms.actor_critic import COPDAC_Q
from mushroom_rl.approximators import Regressor
from mushroom_rl.approximators.parametric import LinearApproximator
from mushroom_rl.core import Core
from mushroom_rl.environments import InvertedPendulum
from mushroom_rl.features import Features
from mushroom_rl.features.tiles import Tiles
from mushroom_rl.policy import GaussianPolicy
from mushroom_rl.utils.parameters import Parameter
from timing import JOB, steady_rate

np.random.seed(JOB["seed"])
env = InvertedPendulum(horizon=5000)
space = env.info.observation_space
features = Features(tilings=Tiles.generate(10, [10, 10], space.low, space.high + 1e-3))
mean = Regressor(LinearApproximator, input_shape=(features.size,), output_shape=env.info.action_space.shape)
rates = Parameter(0.001), Parameter(0.003), Parameter(0.05)
agent = COPDAC_Q(
    env.info, GaussianPolicy(mean, np.eye(1)), mean, *rates, value_function_features=features, policy_features=features
)
core = Core(agent, env)
print(steady_rate(lambda steps: core.learn(n_steps=steps, n_steps_per_fit=1, quiet=True), 500))
