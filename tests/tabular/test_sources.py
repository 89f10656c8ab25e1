"""MDPs from Gymnasium and from files, and `upslope solve`."""

import csv
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image

import upslope
from upslope import UpslopeError
from upslope.cli.main import app
from upslope.storage.spreadsheet import as_text
from upslope.tabular import MDP, solve

EXAMPLE = Path(__file__).parents[2] / "examples" / "machine.csv"
HEADER = "state,action,next_state,probability,reward\n"
CLEAN = HEADER + "a,go,a,0.25,1200.5\na,go,b,0.75,-2\na,quit,end,1,3\nb,wait,a,1,0\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "mdp.csv").write_bytes(text.encode(encoding))
        return MDP.from_csv(tmp_path / "mdp.csv", 0.5)

    return read


@pytest.fixture
def command(capfd):
    def command(*arguments):
        with pytest.raises(SystemExit) as stopped:
            app(["solve", *map(str, arguments)])
        return stopped.value.code, *capfd.readouterr()

    return command


@pytest.mark.parametrize("name", [name for name in gymnasium.registry if name.startswith(("Frozen", "Cliff", "Taxi"))])
def test_values_satisfy_the_environments_own_table(name):
    env = gymnasium.make(name)
    solution = solve(MDP.from_env(env, 0.9), 1e-10)
    for state, actions in env.unwrapped.P.items():
        q = [sum(p * (r + 0.9 * solution.values[s] * (not ends)) for p, s, r, ends in actions[a]) for a in range(4)]
        assert solution.q[state, :4] == pytest.approx(q, abs=1e-9)
    assert solution.values == pytest.approx(solution.q.max(1))


def test_a_wrapper_that_the_table_knows_nothing_of_is_refused():
    lake, wrappers = gymnasium.make("FrozenLake-v1"), gymnasium.wrappers
    for changed in (wrappers.TransformReward(lake, lambda reward: reward - 1), wrappers.StickyAction(lake, 0.5)):
        with pytest.raises(UpslopeError, match=f"wrapped in {type(changed).__name__}"):
            MDP.from_env(wrappers.RecordEpisodeStatistics(changed))
    assert MDP.from_env(wrappers.TimeLimit(wrappers.RecordEpisodeStatistics(lake), 500)).time_limit == 100


@pytest.mark.parametrize("column", ["terminated", "Done"])
def test_a_file_may_say_which_outcomes_end_the_episode(read, column):
    header = HEADER.replace("\n", f",{column}\n")
    assert solve(read(header + "a,go,b,1,1\nb,go,a,0.5,2,TRUE\nb,go,a,0.5,2,0\n")).values[0] == pytest.approx(16 / 7)
    with pytest.raises(UpslopeError, match=r"line 2: .* true or false, not 'soon'"):
        read(header + "a,go,b,1,1,soon\n")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "My model, second try\n,,\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
        CLEAN.replace(HEADER, "State,ACTION,Next State,Probability,Reward,Note\n"),
        "".join(",".join(["x", *line.split(",")[::-1]]) + "\n" for line in CLEAN.splitlines()),
        CLEAN.replace("0.25", "25%").replace("0.75", "3/4").replace("-2", "−2"),
        CLEAN.replace("1200.5", '"1,200.5"'),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN + CLEAN,
        CLEAN.replace("b,wait,a,1,0\n", "b,wait,a,0.5,0\n" * 2),
    ],
)
def test_files_as_spreadsheets_save_them(read, text):
    mdp = read(text)
    solution = solve(mdp, 1e-9)
    value = (0.25 * 1200.5 - 0.75 * 2) / (1 - 0.5 * 0.25 - 0.25 * 0.75)
    assert dict(zip(mdp.states, solution.values, strict=True)) == pytest.approx({"a": value, "b": value / 2, "end": 0})
    assert [mdp.actions[action] for action in solution.policy[:2]] == ["go", "wait"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column named state"),
        (HEADER, "no rows"),
        (CLEAN.replace("probability", "p"), "line 1: the header has no column named probability"),
        (CLEAN.replace("reward", "reward,Reward"), "2 columns named reward"),
        (CLEAN.replace("0.75", "0.65"), r"lines 2, 3: in state 'a', action 'go', the probabilities sum to 0\.9,"),
        (CLEAN.replace("0.75", "75"), "line 3: the probability '75' is not from 0 to 1"),
        (CLEAN.replace("0.75", "0,75"), "line 3: there are more cells"),
        (CLEAN.replace("-2", "nan"), "line 3: the reward 'nan' is not a finite number"),
        (CLEAN.replace("-2", ""), "line 3: the reward is empty"),
        (CLEAN.replace("go,b", "go,B"), "line 3: the next state 'B' has no rows, but 'b' has"),
        (CLEAN.replace("go,b", "go,b\u200b"), "line 3: a cell holds the invisible character"),
        (HEADER + "1,go,1.0,1,1\n", "'1.0' has no rows, but '1' has"),
        (HEADER.replace(",", ";") + "a;go;b;1;1.234\n", r"line 2: the reward '1.234' could be 1\.2340 or 1234"),
    ],
)
def test_bad_files_are_refused_by_line(read, text, message):
    with pytest.raises(UpslopeError, match=message):
        read(text)


def test_other_numbers_settle_what_a_comma_means(read):
    rows = HEADER.replace(",", ";") + "a;go;b;1;1,234\n"
    assert read(rows + "b;go;c;1;0,5\n").rewards[0, 0] == 1.234
    assert read(rows + "b;go;c;1;0.5\n").rewards[0, 0] == 1234


def test_an_accent_may_be_stored_either_way(read):
    assert read(HEADER + "caf\xe9,go,cafe\u0301,1,1\n").states == ["caf\xe9"]


def test_other_encodings_are_refused(read):
    with pytest.raises(UpslopeError, match="not UTF-8"):
        read(CLEAN, "utf-16")


def test_numbered_states_keep_their_order(read):
    assert read(HEADER + "10,1,2,1,0\n2,0,0,1,0\n").states == [0, 2, 10]


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        ("1", "2", [1, 2]),
        ("01", "1", ["01", "1"]),
        ("-0", "0", ["-0", "0"]),
        ("+1", "1", ["+1", "1"]),
        ("1.50", "1.5", ["1.50", "1.5"]),
        ("True", "true", ["True", "true"]),
    ],
)
@pytest.mark.parametrize("blank", ["", "\n"], ids=["plain", "with a blank line"])
def test_labels_that_look_like_numbers_keep_their_spelling(read, first, second, labels, blank):
    mdp = read(f"{HEADER}{first},0,{second},1.0,0.5\n{blank}{second},0,{first},1.0,2\n")
    assert (mdp.states, mdp.rewards.tolist()) == (labels, [[0.5], [2]])


def test_a_file_is_an_environment_by_its_name():
    env = upslope.make(str(EXAMPLE), discount=0.5)
    assert (env.observation_space.n, env.discount) == (5, 0.5)


def test_json_is_keyed_by_state(command):
    status, out, _ = command(EXAMPLE, "--discount", 0.95, "--json")
    answer = json.loads(out)
    assert status == 0
    assert answer["policy"] == {"new": "run", "worn": "service", "failing": "overhaul", "scrapped": None, "sold": None}
    new, worn = np.linalg.solve(np.eye(2) - 0.95 * np.array([[0.7, 0.3], [0.8, 0.2]]), [100, -40])
    assert [answer["values"][state] for state in ("new", "worn", "sold")] == pytest.approx([new, worn, 0], abs=1e-6)


def test_grids_are_drawn(command, tmp_path):
    _, out, _ = command("FrozenLake-v1", "--env-arg", "desc=['SFH','HFG']", "--env-arg", "is_slippery=false")
    assert "  → ↓ H\n  H → G\n" in out
    _, out, _ = command("CliffWalking-v1", "--discount", 1, "--out", tmp_path)
    assert "→ → ↓\n  ↑ C C" in out
    assert "start is -13.000000" in out
    assert np.asarray(Image.open(tmp_path / "solution.png")).std() > 10


def test_written_labels_stay_text(command, tmp_path):
    (tmp_path / "in.csv").write_text(HEADER + "=1+1,@go,-3,1,-2\n")
    command(tmp_path / "in.csv", "--horizon", 2, "--out", tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert rows[1:] == [["'=1+1", "'@go", "-2.0", "'@go"], ["-3", "", "0.0", ""]]
    assert [as_text(cell) for cell in (" =A1", "-2+3", "-inf", -1e-9)] == ["' =A1", "'-2+3", "'-inf", "-1e-09"]


def test_the_input_is_never_overwritten(command, tmp_path):
    file = tmp_path / "solution.csv"
    file.write_text(CLEAN)
    assert [command(file, "--out", out)[0] for out in (file, tmp_path)] == [2, 2]
    assert file.read_text() == CLEAN


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["CartPole-v1"], "does not list its transitions"),
        (["FrozenLake"], "Did you mean 'FrozenLake-v1'"),
        (["FrozenLake-v1", "--env-arg", "map_name=5x5"], "Cannot build"),
        (["missing.csv"], "Cannot read missing.csv"),
        ([EXAMPLE, "--env-arg", "start=old"], "no such state"),
        ([EXAMPLE, "--discount", 1], "keeps paying"),
    ],
)
def test_mistakes_get_one_message(command, arguments, message):
    status, out, err = command(*arguments)
    assert (status, out) == (2, "")
    assert message in err
