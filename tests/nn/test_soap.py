import jax
import jax.numpy as jnp
import numpy as np

from upslope.nn.layers import Dense, forward
from upslope.nn.soap import Soap
from upslope.nn.train_state import TrainState


def test_it_finds_the_difference_of_two_nearly_equal_inputs_sooner_than_adam():
    common, difference = np.random.default_rng(0).normal(size=(2, 200, 1)).astype(np.float32)
    x, network = (
        np.hstack([common, common + 0.03 * difference]),
        (Dense(np.zeros((2, 1), np.float32), np.zeros(1, np.float32)),),
    )

    def loss(network):
        return ((forward(network, jnp.asarray(x)) - common - 0.06 * difference) ** 2).mean()

    def after(learner, step):
        return loss(jax.lax.fori_loop(0, 300, lambda i, learner: step(learner, 0.03 * (1 - i / 300)), learner).network)

    soap = after(Soap.of(network), lambda learner, rate: learner.minimise(loss, rate)[0])
    adam = after(TrainState.of(network), lambda learner, rate: learner.minimise(loss, rate))
    assert soap < 0.2 * adam
