"""The work that each row of the benchmark gives to every library."""

from typing import NamedTuple


class Row(NamedTuple):
    name: str
    work: str
    unit: str
    target: str
    peers: tuple[str, ...]
    job: dict


# Libraries that can make several steps and then their updates, as upslope does, are given the same horizon.
SMALL = {"kind": "train", "hidden": 64, "batch": 100, "horizon": 32, "seconds": 3}
LARGE = {"kind": "train", "hidden": 256, "batch": 256, "horizon": 32, "seconds": 4, "env": "HalfCheetah-v5"}
PENDULUM = {**SMALL, "agent": "sac", "env": "Pendulum-v1"}
COMPILED = {**SMALL, "env": "upslope/Pendulum-v1"}
TILES = {"kind": "train", "agent": "copdac-q", "env": "upslope/SwingPendulum-v0", "steps": 3_000_000, "seconds": 3}
DQN = {**SMALL, "agent": "dqn", "env": "CartPole-v1", "batch": 32, "every": 4, "horizon": 128, "steps": 100_000}
PPO = {"kind": "train", "agent": "ppo", "env": "CartPole-v1", "seconds": 3, "horizon": 2048, "steps": 102_400}
PONG = {**DQN, "env": "ALE/Pong-v5", "hidden": 512, "horizon": 32, "steps": 2_560, "seconds": 8}
TAXI = {"kind": "train", "agent": "q-learning", "env": "Taxi-v4", "steps": 100_000, "seconds": 3}
CSV = {"kind": "read"}
START = {**PENDULUM, "kind": "start"}
MDP, SOLVERS = {"kind": "solve"}, ("QuantEcon", "mdpsolver")

ROWS = [
    Row("1", "SAC 64x64, batch 100, Pendulum-v1", "steps/s", "2x", ("RLtools", "SBX", "SB3"), PENDULUM),
    Row(
        "1b",
        "The same, acting between all updates",
        "steps/s",
        "",
        ("RLtools",),
        {**PENDULUM, "horizon": 1},
    ),
    Row(
        "2",
        "Row 1 as a user's own class",
        "steps/s",
        "within 25% of row 1",
        (),
        {**PENDULUM, "env": "own class"},
    ),
    Row(
        "3",
        "SAC 64x64, batch 100, compiled Pendulum",
        "steps/s",
        "2x",
        ("rejax",),
        {**COMPILED, "agent": "sac"},
    ),
    Row(
        "4",
        "TD3 64x64, batch 100, compiled Pendulum",
        "steps/s",
        "2x",
        ("rejax",),
        {**COMPILED, "agent": "td3"},
    ),
    Row(
        "5",
        "TD3 256x256, batch 256, HalfCheetah-v5",
        "steps/s",
        "2x",
        ("SBX", "SB3"),
        {**LARGE, "agent": "td3"},
    ),
    Row(
        "6",
        "SAC 256x256, batch 256, HalfCheetah-v5",
        "steps/s",
        "2x",
        ("SBX", "SB3"),
        {**LARGE, "agent": "sac"},
    ),
    Row("7", "DQN 64x64, batch 32, an update every 4 steps, CartPole-v1", "steps/s", "10x", ("SBX", "SB3"), DQN),
    Row("8", "PPO with SB3's defaults, CartPole-v1", "steps/s", "10x", ("SBX", "SB3"), PPO),
    Row(
        "9",
        "The same, compiled CartPole",
        "steps/s",
        "2x",
        ("rejax",),
        {**PPO, "env": "upslope/CartPole-v1", "steps": 614_400},
    ),
    Row("10", "DQN, Nature network, batch 32, an update every 4 steps, Pong", "steps/s", "2x", ("SB3",), PONG),
    Row("11", "COPDAC-Q, 10 tilings of 10x10, each library's pendulum", "steps/s", "200x", ("MushroomRL",), TILES),
    Row(
        "11b",
        "The same, on Gymnasium's Pendulum-v1 for upslope",
        "steps/s",
        "10x",
        ("MushroomRL",),
        {**TILES, "env": "Pendulum-v1", "steps": 20_000},
    ),
    Row("11c", "Q-learning, Taxi-v4, with its action masks", "steps/s", "1x", ("NumPy",), TAXI),
    Row(
        "12",
        "Solve to 1e-6: 100,000 states, 4 actions, 5 random successors",
        "ms",
        "2x",
        SOLVERS,
        {**MDP, "problem": "random"},
    ),
    Row("13", "The same, on a slippery 316x316 grid", "ms", "2x", SOLVERS, {**MDP, "problem": "grid"}),
    Row("13b", "Read and solve row 12's MDP from a CSV file of 2 million rows", "ms", "1x", ("pandas",), CSV),
    Row("14", "One action from a 64x64 policy", "µs", "3x", ("SBX", "SB3"), {**PENDULUM, "kind": "predict"}),
    Row("15a", "`upslope --help`", "s", "0.3 s", (), {"kind": "command", "arguments": ["--help"]}),
    Row("15b", "`upslope list`", "s", "0.3 s", (), {"kind": "command", "arguments": ["list"]}),
    Row("15c", "New process to first update, cold cache", "s", "2x", ("SBX",), START),
    Row("15d", "The same, warm cache", "s", "4x", ("SBX",), {**START, "warm": True}),
]
