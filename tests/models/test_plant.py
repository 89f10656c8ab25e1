"""`upslope.plant`, against SciPy's own simulations."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, signal

import upslope

EXACT = {"load": 0, "noise": 0, "spread": 0}
LAG = signal.lti([2], [30, 1])
USUAL = {"dt": 1.0, "track": {"y": (0, 1)}, "limits": {"u": (0, 1)}}


def played(env, actions, seed=0):
    """The readings before each action, and the rewards."""
    remaining = iter(actions)
    found = upslope.simulate(lambda obs: next(remaining), env, episodes=1, seed=seed, max_steps=len(actions))
    response = found.responses["policy"][0]
    return response.readings[:-1], response.rewards


def random_actions(count=60, size=1):
    return np.random.default_rng(0).uniform(0, 1, (count, size)).astype(np.float32)


@pytest.mark.parametrize(
    ("system", "dt", "delay"),
    [
        (LAG, 1.0, 4.0),
        (signal.lti([-5, 1], [200, 30, 1]), 2.0, 3.5),  # an inverse response, and a delay of a fraction of a step
        (signal.lti([1], [1, 0.5, 0]), 0.1, 0.0),
        (signal.lti([], [-0.001, -0.002, -0.003, -0.004, -50], 1.2e-9), 40.0, 0.0),
    ],
)
def test_a_linear_plant_matches_scipy(system, dt, delay):
    actions, fine = random_actions(), 4
    readings, _ = played(upslope.plant(system, **USUAL | EXACT | {"dt": dt, "delay": delay}), actions)
    held = np.r_[np.zeros(round(fine * delay / dt)), np.repeat(actions, fine)][: fine * len(actions)]
    expected = signal.lsim(system, held, np.arange(len(held)) * dt / fine, interp=False)[1][::fine]
    np.testing.assert_allclose(readings[:, 0], expected, atol=1e-4 * abs(expected).max())


def test_a_discrete_plant_with_two_loops_matches_scipy():
    system = signal.dlti([[0.9, 0.1], [0, 0.7]], [[1, 0.2], [0, 1]], np.eye(2), np.zeros((2, 2)), dt=0.5)
    env = upslope.plant(system, track={"y1": (0, 1)}, limits={"u0": (0, 1), "u1": (0, 1)}, delay={"u1": 1.0}, **EXACT)
    actions = random_actions(size=2)
    delayed = np.column_stack([actions[:, 0], np.r_[0, 0, actions[:-2, 1]]])
    np.testing.assert_allclose(played(env, actions)[0][:, :2], signal.dlsim(system, delayed)[1], atol=1e-4)
    assert (env.observation_names, env.dt) == (("y0", "y1", "y1 set point"), 0.5)


def tanks(state, action, outlet):
    upper, lower = jnp.sqrt(state)
    return [action[0] - outlet * upper, outlet * (upper - lower)]


def test_equations_match_scipy():
    env = upslope.plant(
        tanks, dt=0.5, initial={"upper": 1.0, "lower [m]": 0.5}, measured=["lower"], parameters={"outlet": 0.4},
        track={"lower": (0.5, 2)}, limits={"inflow": (0, 1)}, **EXACT,
    )  # fmt: skip
    actions, state, expected = random_actions(20), np.array([1.0, 0.5]), []
    for action in actions:
        expected.append(state[1])
        state = integrate.solve_ivp(lambda _, x, u=action: np.array(tanks(x, u, 0.4)), (0, 0.5), state, rtol=1e-6).y[
            :, -1
        ]
    np.testing.assert_allclose(played(env, actions)[0][:, 0], expected, atol=1e-4)
    assert env.observation_names == ("lower [m]", "lower set point [m]")


def test_set_points_loads_noise_and_gains_are_drawn_within_what_was_asked():
    env = upslope.plant(signal.lti([2], [1, 1]), **USUAL, hold=20, load=0.1, noise=0.01, spread=0.2)
    found = upslope.simulate(lambda obs: [0.5], env, episodes=30).responses["policy"]
    y, wanted = np.array([one.readings[1:] for one in found]).reshape(30, 4, 20, 2).transpose(3, 0, 1, 2)
    assert np.ptp(wanted[..., :-1], axis=2).max() == 0
    assert 0 <= wanted.min() < 0.1 < 0.9 < wanted.max() <= 1
    assert y[..., 10:].std(2, ddof=1).mean() == pytest.approx(0.01, rel=0.1)
    assert 2 * 0.8 * 0.4 < y[..., 10:].mean(2).min() < 0.8 < 1.2 < y[..., 10:].mean(2).max() < 2 * 1.2 * 0.6
    errors = abs(found[0].readings[:-1, 1] - found[0].readings[1:, 0])
    np.testing.assert_allclose(-found[0].rewards, errors, atol=0.05)


def test_training_tracks_without_being_told():
    run = upslope.train(upslope.plant(LAG, **USUAL), "td3", stop_at=0, progress=False)
    assert run.policy.observations.layout.filters.tracked == ((0, 1),)


@pytest.mark.parametrize(
    ("system", "changes", "message"),
    [
        (LAG, {"dt": None}, "Give dt"),
        (LAG, {"track": {"z": (0, 1)}}, "Unknown signal 'z'"),
        (LAG, {"track": None}, "track must give a range"),
        (LAG, {"limits": None}, "range of every input"),
        (LAG, {"limits": {"u": (1, 0)}}, "low end first"),
        (LAG, {"delay": 1e6}, "the limit is 1,000"),
        (signal.lti([1, 0, 0], [1, 1]), {}, "no state-space form"),
        (signal.dlti([1], [1, -0.5], dt=2), {}, "own is 2"),
        (42, {}, "must be a linear system"),
        (lambda x, u: np.sqrt(x), {"initial": {"y": 1}}, "with jax.numpy"),
        (lambda x, u: [u[0], u[0]], {"initial": {"y": 1}}, "2 derivatives"),
        (lambda x, u: -1e6 * x, {"initial": {"y": 1}}, "too stiff"),
    ],
)
def test_what_is_no_plant_is_refused(system, changes, message):
    with pytest.raises(upslope.UpslopeError, match=message):
        upslope.plant(system, **USUAL | changes)


@pytest.mark.slow
def test_python_controls_systems_keep_their_names():
    control = pytest.importorskip("control")
    system = control.tf([2], [30, 1], inputs="power", outputs="heat")
    env = upslope.plant(system, dt=1, track={"heat": (0, 1)}, limits={"power": (0, 1)}, **EXACT)
    ours = upslope.plant(LAG, **USUAL | EXACT)
    np.testing.assert_allclose(played(env, random_actions())[0], played(ours, random_actions())[0], atol=1e-5)


HEATER = """
from {tool} import {base}, {causality}, {variability}, {real}

class Heater({base}):
    def __init__(self, **options):
        super().__init__(**options)
        self.time, self.power, self.temperature, self.lag = 0.0, 0.0, 20.0, 15.0
        self.register_variable({real}("power", causality={causality}.input, variability={variability}.continuous))
        self.register_variable({real}("temperature", causality={causality}.output))
        self.register_variable({real}("lag", causality={causality}.parameter, variability={variability}.fixed))
        {clock}

    def do_step(self, time, size):
        self.temperature += size / self.lag * (20 + self.power - self.temperature)
        return True
"""
TOOLS = {
    "pythonfmu": {
        "base": "Fmi2Slave",
        "causality": "Fmi2Causality",
        "variability": "Fmi2Variability",
        "real": "Real",
        "clock": "",
    },
    "pythonfmu3": {
        **{"base": "Fmi3Slave", "causality": "Fmi3Causality", "variability": "Fmi3Variability", "real": "Float64"},
        "clock": 'self.register_variable(Float64("time", causality=Fmi3Causality.independent, '
        "variability=Fmi3Variability.continuous))",
    },
}


HEATING = {"track": {"temperature": (30, 60)}, "limits": {"power": (0, 100)}}


def built(tool, folder):
    pytest.importorskip(tool)
    (folder / f"{tool}_heater.py").write_text(HEATER.format(tool=tool, **TOOLS[tool]))
    subprocess.run([sys.executable, "-m", tool, "build", "-f", f"{tool}_heater.py"], cwd=folder, check=True)
    return folder / "Heater.fmu"


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_an_fmu_follows_its_equations_with_the_parameters_given(tool, tmp_path):
    env = upslope.plant(built(tool, tmp_path), dt=1, delay=2, parameters={"lag": 10}, **HEATING, **EXACT)
    for seed in range(2):
        readings, _ = played(env, np.full((20, 1), 50.0), seed)
        np.testing.assert_allclose(readings[:, 0], 70 - 50 * 0.9 ** np.maximum(np.arange(20) - 2, 0), rtol=1e-6)
    env.close()


@pytest.mark.slow
def test_an_fmu_trains_to_beat_the_pid_that_is_best_for_it(tmp_path, optimised):
    env = upslope.plant(built("pythonfmu", tmp_path), dt=1, delay=6, parameters={"lag": 15}, **HEATING)

    def cost(log_gains):
        return -upslope.evaluate(PID(*np.exp(log_gains)), env, episodes=4, seed=1).mean

    gains = optimize.minimize(cost, np.log([1.5, 15, 2]), method="Nelder-Mead", options={"maxfev": 80}).x
    policy = upslope.train(env, progress=False).policy
    assert upslope.simulate(policy, env, baseline=PID(*np.exp(gains)), episodes=20).beats_baseline
    env.close()


class PID:
    def __init__(self, gain, integral_time, derivative_time):
        self.gain, self.integral_time, self.derivative_time = gain, integral_time, derivative_time

    def reset(self):
        self.integral, self.last = 0.0, 20.0

    def __call__(self, obs):
        (reading, wanted), last, self.last = obs, self.last, obs[0]
        asked = self.gain * (wanted - reading - self.derivative_time * (reading - last)) + self.integral
        power = np.clip(asked, 0, 100)
        self.integral += (self.gain * (wanted - reading) + power - asked) / self.integral_time
        return [power]
