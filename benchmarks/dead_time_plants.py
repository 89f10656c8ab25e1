"""Plants with dead time, as ordinary Gymnasium environments, and the PID that each is compared with.

Each shows only its set points and its sensors, and pays for absolute error alone. Set points and unknown loads take new
values at intervals, and parameters are drawn afresh for each episode.
"""

import collections

import gymnasium
import numpy as np

HOLDS = 4  # set points in an episode


class Loop(gymnasium.Env):
    """A subclass gives `advance`, which takes the actions that have come through the dead time."""

    delay: int  # steps
    hold: int  # steps for which a set point and a load stand still
    settings: tuple[float, ...]  # of its PID, from tune_pids.py
    loops = 1
    limits = (-1.0, 1.0)
    set_points = (-0.5, 0.5)
    load = 0.2  # the largest, in the action's units
    noise = resolution = 0.0
    ceiling = None  # a limit on the reading
    spread = 0.2  # of each parameter, either way

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2 * self.loops,), np.float32)
        self.action_space = gymnasium.spaces.Box(*self.limits, (self.loops,), np.float32)

    @property
    def track(self):
        return {self.loops + loop: loop for loop in range(self.loops)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.factors = (1 + self.spread * self.np_random.uniform(-1, 1, 4)).tolist()
        self.on_their_way = collections.deque([[0.0] * self.loops] * self.delay)
        self.state, self.outputs, self.time = [0.0] * 4, [0.0] * self.loops, 0
        self.draw()
        return self.observe(), {}

    def draw(self):
        self.wanted = self.np_random.uniform(*self.set_points, self.loops).tolist()
        self.loads = self.np_random.uniform(-self.load, self.load, self.loops).tolist()

    def step(self, action):
        self.on_their_way.append(action.tolist())
        self.outputs = self.advance(*self.on_their_way.popleft())
        reward = -sum(abs(wanted - found) for wanted, found in zip(self.wanted, self.outputs, strict=True))
        self.time += 1
        if self.time % self.hold == 0:
            self.draw()
        return self.observe(), reward, False, self.time == HOLDS * self.hold, {}

    def observe(self):
        readings = [output + self.noise * self.np_random.standard_normal() for output in self.outputs]
        if self.resolution:
            readings = [self.resolution * round(reading / self.resolution) for reading in readings]
        return np.array(self.wanted + readings, np.float32)

    def lag(self, place, target, steps):
        """Move one entry of the state towards `target`, with a time constant of so many steps."""
        self.state[place] += (target - self.state[place]) / steps
        return self.state[place]


class Servo(Loop):
    """An integrating plant: a motor's angle, seen through an encoder."""

    delay, hold, limits, set_points, load, resolution = 5, 100, (-12.0, 12.0), (-1.0, 1.0), 2.0, 2 * np.pi / 4096
    settings = (11.1, 26.0, 5.53, 0.504, 0.0252)

    def advance(self, voltage):
        self.state[1] += 0.02 * self.lag(0, self.factors[0] * (voltage - self.loads[0]), 7.5 * self.factors[1])
        return [self.state[1]]


class Heater(Loop):
    """A long dead time and two lags, with a noisy thermometer: degrees above ambient, for a percentage of power."""

    delay, hold, limits, set_points, load, noise, resolution = 20, 250, (0.0, 100.0), (20.0, 55.0), 8.0, 0.1, 0.1
    settings = (1.63, 49.1, 10.6, 0.912, 0.00894)

    def advance(self, power):
        element = self.lag(0, self.factors[0] * (power + self.loads[0]), 8 * self.factors[1])
        return [self.lag(1, element, 30 * self.factors[2])]


class Drum(Loop):
    """An inverse response: the level first moves the wrong way."""

    delay, hold, noise = 3, 150, 0.003
    settings = (1.87, 21.0, 2.82, 0.659, 0.144)

    def advance(self, flow):
        flow = self.factors[0] * (flow + self.loads[0])
        return [1.5 * self.lag(0, flow, 20 * self.factors[1]) - 0.5 * self.lag(1, flow, 3 * self.factors[2])]


class Column(Loop):
    """Two coupled loops, each of whose actions moves both readings."""

    delay, hold, loops, set_points, load, noise = 6, 150, 2, (-0.25, 0.25), 0.1, 0.002
    settings = (2.19, 13.7, 1.76, 0.883, 0.00875, 1.72, 15.1, 2.0, 1.14, 0.00798)

    def advance(self, reflux, steam):
        reflux, steam = self.factors[0] * (reflux + self.loads[0]), self.factors[1] * (steam + self.loads[1])
        top = self.lag(0, reflux, 16 * self.factors[2]) + self.lag(1, -0.5 * steam, 22)
        return [top, self.lag(2, steam, 14 * self.factors[3]) + self.lag(3, -0.45 * reflux, 11)]


class Valve(Loop):
    """A flow through an equal-percentage valve, which sticks until it is asked to move by 1% of its travel."""

    delay, hold, limits, set_points, load, noise = 8, 150, (0.0, 100.0), (15.0, 50.0), 4.0, 0.2
    settings = (0.864, 9.69, 2.75, 1.26, 0.665)

    def advance(self, asked):
        if abs(asked - self.state[0]) > self.factors[2]:
            self.state[0] = asked
        flow = 100 * self.factors[0] * (20 ** (self.state[0] / 100) - 1) / 19
        return [self.lag(1, flow + self.loads[0], 8 * self.factors[1])]


class Hoist(Loop):
    """A lightly damped resonance behind a dead time, seen through a coarse sensor."""

    delay, hold, load, resolution = 10, 200, 0.15, 0.004
    settings = (0.3, 7.98, 16.5, 2.0, 0.0217)

    def advance(self, force):
        frequency, pull = 0.12 * self.factors[1], self.factors[0] * (force + self.loads[0]) - self.state[1]
        self.state[0] += frequency * (frequency * pull - 0.7 * self.factors[2] * self.state[0])
        self.state[1] += self.state[0]
        return [self.state[1]]


class Silo(Loop):
    """A level that integrates what a conveyor brings, less an unknown draw, seen through a noisy gauge."""

    delay, hold, limits, set_points, load, noise = 12, 200, (0.0, 10.0), (2.0, 5.0), 1.0, 0.01
    settings = (8.33, 41.1, 5.9, 0.797, 1.04e-05)

    def advance(self, feed):
        self.state[1] += 0.012 * self.factors[0] * (self.lag(0, feed, 3 * self.factors[1]) - 4 - self.loads[0])
        return [self.state[1] + 3.5]


class Dryer(Loop):
    """Three equal lags behind a damper, whose gain falls as it opens."""

    delay, hold, limits, set_points, load, noise, resolution = 7, 150, (0.0, 1.0), (15.0, 35.0), 3.0, 0.05, 0.05
    settings = (0.0221, 24.1, 6.08, 0.819, 0.0068)

    def advance(self, damper):
        heat = 70 * self.factors[0] * damper / (0.6 + 0.6 * damper) + self.loads[0]
        first = self.lag(0, heat, 7 * self.factors[1])
        return [self.lag(2, self.lag(1, first, 7 * self.factors[2]), 7)]


PLANTS = {plant.__name__.lower(): plant for plant in Loop.__subclasses__()}


# These have a limit a tenth of the set points' range above the highest, and loads that leave it possible to keep.


class Oven(Heater):
    load, ceiling = 1.0, 58.5
    settings = (1.25, 43.9, 10.5, 0.7, 0.804)


class Slide(Servo):
    delay, load, ceiling = 1, 1.0, 1.2
    settings = (58.4, 22.8, 2.88, 0.781, 0.0155)


class Boiler(Drum):
    load, ceiling = 0.03, 0.6
    settings = (0.659, 17.4, 1.31, 0.218, 857.0)


LIMITED = {plant.__name__.lower(): plant for plant in (Oven, Slide, Boiler)}


class PID:
    """One for each loop, with a set-point weight, a filtered derivative of the reading, and anti-windup.

    Each loop's settings are its gain, its integral and derivative times, its weight, and its filter's time, in steps.
    """

    def __init__(self, plant, settings=None):
        settings = plant.settings if settings is None else settings
        self.limits, self.settings = plant.limits, np.reshape(settings, (-1, 5)).tolist()
        self.reset()

    def reset(self):
        self.states = [None] * len(self.settings)

    def __call__(self, obs):
        obs, loops = obs.tolist(), len(self.settings)
        return np.array([self.act(loop, obs[loop], obs[loops + loop]) for loop in range(loops)], np.float32)

    def act(self, loop, wanted, reading):
        gain, integral_time, derivative_time, weight, filter_time = self.settings[loop]
        integral, slope, last = self.states[loop] or (0.0, 0.0, reading)
        slope += (reading - last - slope) / (1 + filter_time)
        asked = gain * (weight * wanted - reading - derivative_time * slope) + integral
        action = min(max(asked, self.limits[0]), self.limits[1])
        integral += (gain * (wanted - reading) + action - asked) / integral_time
        self.states[loop] = integral, slope, reading
        return action
