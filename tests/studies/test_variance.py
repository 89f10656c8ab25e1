import json

import numpy as np
import pytest

from upslope.agents.on_policy.reinforce import ESTIMATORS
from upslope.cli.main import app
from upslope.reproduce import variance


def standard_errors_apart(samples, truth):
    error = samples.std(0) / np.sqrt(len(samples))
    return (abs(samples.mean(0) - truth)[error > 0] / error[error > 0]).max()


def test_each_reinforce_estimator_has_the_mean_it_should():
    found = variance.reinforce_estimates(20_000)
    for name, (samples, estimated, gradient) in found.items():
        assert standard_errors_apart(samples, estimated) < 4, name
        # Control: the discounted forms do not estimate the gradient.
        assert (standard_errors_apart(samples, gradient) < 4) == (name in ("episode", "to-go")), name
    spreads = [found[name].samples.var(0).sum() for name in ESTIMATORS]
    assert spreads == sorted(spreads, reverse=True)


def test_the_deterministic_gradient_needs_fewer_samples():
    def variances(size, std):
        found = variance.linear_quadratic_estimates(size, std, 50_000)
        assert all(standard_errors_apart(*pair) < 4.5 for pair in found.values())
        return np.array([variance.relative_variance(*pair) for pair in found.values()])

    wide, narrow, many = variances(2, 0.3), variances(2, 0.03), variances(16, 0.3)
    assert wide[0] < wide[2] < wide[1]
    assert narrow[1] > 50 * wide[1]
    assert many[2] / many[0] > 4 * wide[2] / wide[0]


@pytest.mark.slow
def test_the_command_writes_its_figures(one_batch, tmp_path, capfd):
    with pytest.raises(SystemExit, match=r"^0$"):
        app(["reproduce", "variance", "--quick", "--json", "--out", str(tmp_path)])
    assert [row["series"] for row in json.loads(capfd.readouterr().out)["results"]] == list(ESTIMATORS)
    assert {"estimators.png", "deterministic.png", "deterministic.csv"} < {path.name for path in tmp_path.iterdir()}
