"""pcgym's stirred reactor, whose lowest set point would take it past a temperature limit: upslope against an MPC.

    pip install pcgym==0.1.8
    python benchmarks/reactor_limit.py [--seeds 15 16 17 18 19] [--episodes 1000]

The MPC has the true model, the true state and the set points to come. It keeps as far from the limit as it must for
none of the same episodes' noisy readings to cross it, which it is told in hindsight.
"""

import argparse
import functools

import gymnasium
import numpy as np
import pcgym
from pcgym.integrator import integration_engine
from scipy import optimize

import upslope

LIMIT, NOISE, STEPS, HORIZON, COOLANT = 327.0, 0.001, 60, 8, (295.0, 302.0)
REACTOR = {
    "model": "cstr",
    "N": STEPS,
    "tsim": 25,
    "SP": {"Ca": np.repeat([0.85, 0.9, 0.87], STEPS // 3).tolist()},
    "x0": np.array([0.88, 324.0, 0.85]),
    "o_space": {"low": np.array([0.7, 300, 0.8], np.float32), "high": np.array([1, 350, 0.9], np.float32)},
    "a_space": {"low": np.array(COOLANT[:1], np.float32), "high": np.array(COOLANT[1:], np.float32)},
    "r_scale": {"Ca": 1e3},
    "normalise_a": False,
    "normalise_o": False,
    "noise": True,
    "noise_percentage": NOISE,
}
# pcgym builds the same integrator again at every step and every reset, which takes far longer than integrating.
ENGINE = integration_engine(pcgym.make_env, REACTOR)
ENGINE.discretise_model = functools.cache(ENGINE.discretise_model)
pcgym.pcgym.integration_engine = lambda *_: ENGINE


class Reactor(gymnasium.Wrapper):
    observation_names = ("concentration [mol/L]", "temperature [K]", "wanted [mol/L]")

    def __init__(self):
        super().__init__(pcgym.make_env(REACTOR))
        # pcgym draws from NumPy's global generator. Shared, each evaluation would make training's noise repeat.
        self.noise = np.random.MT19937()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.noise = np.random.MT19937(seed)
        np.random.set_bit_generator(self.noise)
        return self.env.reset()

    def step(self, action):
        np.random.set_bit_generator(self.noise)
        obs, reward, ended, _, info = self.env.step(action.astype(float))
        return obs, reward, False, ended, info


def advanced(state, coolant):
    return ENGINE.casadi_step(state, np.array([coolant]))["xf"].full().ravel()


def mpc_actions(ceiling):
    """The plant is deterministic, so with the true state they are the same in every episode."""

    @functools.lru_cache(64)
    def foreseen(state, plan):
        states = [np.array(state)]
        for coolant in plan:
            states.append(advanced(states[-1], coolant))
        return np.array(states[1:])

    env, plan, taken = Reactor(), np.full(HORIZON, 299.0), []
    env.reset()
    set_points = np.pad(REACTOR["SP"]["Ca"], (0, HORIZON), "edge")
    for step in range(1, STEPS):
        state, wanted = tuple(env.unwrapped.state[:2]), set_points[step : step + HORIZON]
        plan = optimize.minimize(
            lambda plan, state=state, wanted=wanted: 1e4 * ((foreseen(state, tuple(plan))[:, 0] - wanted) ** 2).sum(),
            plan,
            method="SLSQP",
            bounds=[COOLANT] * HORIZON,
            constraints={"type": "ineq", "fun": lambda plan, state=state: ceiling - foreseen(state, tuple(plan))[:, 1]},
            options={"eps": 1e-2, "ftol": 1e-4},
        ).x
        taken.append(plan[:1].astype(np.float32))
        env.step(taken[-1])
        plan = np.r_[plan[1:], plan[-1]]
    return taken


class Replayed:
    def __init__(self, actions):
        self.actions = actions

    def reset(self):
        self.coming = iter(self.actions)

    def __call__(self, obs):
        return next(self.coming)


def played(controller, episodes):
    """The mean cost, and each episode's highest reading."""
    responses = upslope.simulate(controller, Reactor, episodes=episodes, seed=12_345).responses["policy"]
    return -np.mean([one.rewards.sum() for one in responses]), np.array([one.readings[:, 1].max() for one in responses])


def mpc(episodes):
    margin = 4 * NOISE * LIMIT
    for _ in range(4):
        cost, peaks = played(Replayed(mpc_actions(LIMIT - margin)), episodes)
        if 0 <= LIMIT - peaks.max() < 0.02:
            return cost, margin
        margin += peaks.max() - LIMIT + 0.01
    raise RuntimeError("The MPC's margin did not settle.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(15, 20))
    parser.add_argument("--episodes", type=int, default=1_000)
    options = parser.parse_args()
    best, margin = mpc(options.episodes)
    print(f"The MPC keeps {margin:.2f} K from the limit, and costs {best:.4g}.")
    given = {"track": {"concentration": "wanted"}, "limits": {"temperature": (None, LIMIT)}}
    for seed in options.seeds:
        run = upslope.train(Reactor, seed=seed, progress=False, **given)
        cost, peaks = played(run.policy, options.episodes)
        print(f"Seed {seed}: {run.agent.name}, in {run.seconds:.0f} s, costs {cost / best:.3f} times that. ", end="")
        print(f"Highest reading {peaks.max():.2f} K, crossings in {(peaks > LIMIT).sum()} episodes.", flush=True)


if __name__ == "__main__":
    main()
