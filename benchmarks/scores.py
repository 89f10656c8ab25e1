"""What default settings score, on seeds that were not used in tuning.

python benchmarks/scores.py awkward|plants|held-out
python benchmarks/scores.py final [ENV...]
"""

import sys
from pathlib import Path

import numpy as np

import upslope
from upslope import tabular

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
import held_out
import plants

# The environment, the agent if it is not the default, the reference score, and the number of seeds.
FINAL = [
    ("CartPole-v1", None, "500", 5),
    ("CartPole-v1", "dqn", "500", 5),
    ("CartPole-v1", "reinforce", "500", 5),
    ("CartPole-v1", "a2c", "500", 5),
    ("Acrobot-v1", None, "−77", 5),
    ("MountainCar-v0", None, "−101", 5),
    ("MountainCarContinuous-v0", None, "94", 5),
    ("Pendulum-v1", None, "−152", 5),
    ("FrozenLake-v1", None, "98%", 5),
    ("Taxi-v4", None, "98%", 5),
    ("LunarLander-v3", None, "242", 5),
    ("LunarLanderContinuous-v3", None, "260", 5),
    ("BipedalWalker-v3", None, "306", 2),
    ("HalfCheetah-v5", None, "9,600†", 2),
    ("Hopper-v5", None, "3,130†", 2),
    ("Walker2d-v5", None, "4,060†", 2),
]


def awkward():
    for seed, scale in enumerate((1e-3, 1e3)):
        run = upslope.train(plants.AwkwardPendulum, seed=seed, env_args={"reward_scale": scale}, progress=False)
        mean = upslope.evaluate(run.policy, plants.AwkwardPendulum(scale)).mean
        print(f"rewards times {scale:g}: {mean / scale:.0f} in Pendulum's units, in {run.seconds:.0f} s")


def against_optimum(module, *names):
    for plant in (getattr(module, name) for name in names):
        runs = [upslope.train(plant, seed=seed, progress=False) for seed in range(3)]
        shown = ", ".join(f"{plants.cost_ratio(plant(), run.policy):.2f}" for run in runs)
        print(f"| {plant.__name__} | `{runs[0].agent.name}` | {shown} | {max(run.seconds for run in runs):.0f} s |")


def share_of_optimum(env, policy):
    """The policy's exact value over the best possible, at a discount of 0.99."""
    mdp = tabular.MDP.from_env(env, discount=0.99)
    ours = tabular.evaluate(mdp, policy(np.arange(policy.observation_space.n)))
    return 100 * (mdp.start @ ours.values) / (mdp.start @ tabular.solve(mdp).values)


def final(*wanted):
    for env, agent, reference, seeds in FINAL:
        if not wanted or env in wanted:
            runs = [upslope.train(env, agent, seed=seed, progress=False) for seed in range(seeds)]
            exact = "%" in reference
            scores = [share_of_optimum(env, run.policy) if exact else upslope.evaluate(run.policy).mean for run in runs]
            mean = f"{np.mean(scores):,.1f}{'%' * exact} ± {np.std(scores, ddof=1) / seeds**0.5:.1f}"
            run, seconds = runs[0], np.median([run.seconds for run in runs])
            print(f"| {env} | `{run.agent.name}` | {run.steps:,} | {seconds:.0f} s | {mean} | {reference} |")


COMMANDS = {
    "awkward": awkward,
    "plants": lambda: against_optimum(plants, "Oven", "Servo", "Levitator", "Balancer", "Beam", "SwitchedBalancer"),
    "held-out": lambda: against_optimum(held_out, "Crane", "Tanks", "Rocket", "Reservoir"),
    "final": final,
}

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    COMMANDS[sys.argv[1]](*sys.argv[2:])
