"""From a plant's equations to a compiled C controller: train, export, compile, and close the loop with the C code.

python examples/reactor.py --out runs/reactor
"""

import argparse
import subprocess
from pathlib import Path

import gymnasium
import numpy as np

import upslope


class Reactor(gymnasium.Env):
    """A stirred tank with an exothermic reaction, to be held at 0.5 mol/L and 350 K by its coolant's temperature.

    That point is unstable: left alone, the reaction dies out or runs away, and above 370 K the plant trips.
    """

    observation_space = gymnasium.spaces.Box(np.float32([0, 280]), np.float32([1, 400]))  # mol/L, K
    action_space = gymnasium.spaces.Box(270.0, 330.0, (1,))  # K

    SET_POINT = np.array([0.5, 350.0])
    TOLERANCE = np.array([0.02, 2.0])  # being this far off in either halves the reward
    SENSOR_NOISE = np.array([0.001, 0.05])
    PERIOD, SUBSTEPS = 0.05, 10  # minutes between samples, and Euler steps in each

    def rates(self, coolant):
        """The mass and energy balances, a minute. The tank's contents are replaced once a minute."""
        concentration, temperature = self.state
        reaction = 7.2e10 * np.exp(-8750 / temperature) * concentration
        heating = (self.feed_temperature - temperature) + 209.2 * reaction + 2.092 * (coolant - temperature)
        return np.array([(1 - concentration) - reaction, heating])

    def measure(self):
        return np.float32(self.state + self.SENSOR_NOISE * self.np_random.standard_normal(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.SET_POINT + self.np_random.uniform(-1, 1, 2) * [0.05, 4]
        self.feed_temperature, self.steps = self.np_random.uniform(347, 353), 0  # the controller is not told the feed's
        return self.measure(), {}

    def step(self, action):
        for _ in range(self.SUBSTEPS):
            self.state = self.state + self.PERIOD / self.SUBSTEPS * self.rates(float(action[0]))
            if tripped := bool(self.state[1] > 370):
                break
        self.steps += 1
        # Rewards are positive, so that tripping the plant never pays.
        reward = 1 / (1 + (((self.state - self.SET_POINT) / self.TOLERANCE) ** 2).sum())
        return self.measure(), reward, tripped, self.steps == 100, {}


def closed_loop(controller, episodes=20):
    """The mean return, out of 100, and every observation that the controller saw."""
    plant, total, seen = Reactor(), 0.0, []
    for seed in range(episodes):
        (obs, _), ended = plant.reset(seed=seed), False
        while not ended:
            seen.append(obs)
            obs, reward, tripped, timed_out, _ = plant.step(controller(obs))
            total, ended = total + reward, tripped or timed_out
    return total / episodes, seen


def main(out, steps, seed=0):
    run = upslope.train(Reactor, upslope.SAC(hidden=(32, 32), discount=0.95), steps=steps, seed=seed, out=out)
    run.policy.export(out / "controller.h")
    source, program = Path(__file__).with_name("reactor_firmware.c"), out.absolute() / "firmware"
    subprocess.run(["gcc", "-std=c99", "-Wall", "-Werror", "-O2", "-I", out, source, "-o", program, "-lm"], check=True)

    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as firmware:

        def compiled(obs):
            print(*obs.tolist(), file=firmware.stdin, flush=True)
            return np.float32([firmware.stdout.readline()])

        in_c, seen = closed_loop(compiled)
        difference = max(abs(compiled(obs) - run.policy(obs))[0] for obs in seen)

    in_python, uncontrolled = closed_loop(run.policy)[0], closed_loop(lambda obs: [300.0])[0]
    print(f"Mean return of 100: {in_c:.2f} in C, {in_python:.2f} in Python, {uncontrolled:.2f} with the coolant fixed.")
    print(f"Over {len(seen):,} observations, C and Python differ by at most {difference:.1e} K.")
    return in_c, in_python, uncontrolled, difference


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a reactor's controller, and run it as compiled C.")
    parser.add_argument("--out", type=Path, default=Path("runs/reactor"), help="a new folder")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
