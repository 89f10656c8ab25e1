"""A perceptron, gradients and Adam in plain float64 NumPy, for checking updates independently."""

import numpy as np


def mlp(weights, x, hidden, outputs, activation=lambda x: np.maximum(x, 0)):
    w1, b1, w2, b2 = np.split(weights, np.cumsum([x.shape[1] * hidden, hidden, hidden * outputs]))
    return activation(x @ w1.reshape(-1, hidden) + b1) @ w2.reshape(hidden, outputs) + b2


def gradient(loss, weights):
    weights = np.asarray(weights, float)
    return np.array([(loss(weights + 1e-6 * e) - loss(weights - 1e-6 * e)) / 2e-6 for e in np.eye(len(weights))])


def adam(learner, grad, rate):
    weights, count, mu, nu = (
        np.asarray(x, float) for x in (learner.params.values, learner.updates, *(m.values for m in learner[1:3]))
    )
    m, v = 0.9 * mu + 0.1 * grad, 0.999 * nu + 0.001 * grad**2
    return weights - rate * (m / (1 - 0.9 ** (count + 1))) / (np.sqrt(v / (1 - 0.999 ** (count + 1))) + 1e-8)
