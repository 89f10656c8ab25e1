"""`upslope.identify`, on logs of a linear plant whose response is known."""

import json

import numpy as np
import pandas as pd
import pytest

import upslope
from upslope.cli.main import app
from upslope.evaluation.verdict import Verdict
from upslope.storage import files

GAIN, LAG, DELAY, HOLD = 2.0, 12.0, 4, 60  # the last three in steps of half a second
COLUMNS = {"actions": ["power"], "track": {"heat": "wanted"}, "limits": {"power": (0, 100)}}


def logged(steps=6_000, dither=4.0, noise=0.05):
    """Under a PI controller, with an unseen load."""
    rng, heat, integral, powers, rows = np.random.default_rng(0), 0.0, 0.0, [0.0] * DELAY, []
    for step in range(steps):
        if step % HOLD == 0:
            wanted, load = rng.uniform(60, 120), rng.uniform(-3, 3)
        reading = heat + noise * rng.standard_normal()
        integral += 0.03 * (wanted - reading)
        powers.append(np.clip(0.3 * (wanted - reading) + integral + dither * rng.standard_normal(), 0, 100))
        rows.append((0.5 * step, wanted, reading, powers[-1]))
        heat += (GAIN * (powers[-1 - DELAY] + load) - heat) / LAG
    return pd.DataFrame(rows, columns=["time [s]", "wanted [K]", "heat [K]", "power [%]"]).round(3)


@pytest.fixture(scope="module")
def model():
    return upslope.identify(logged(), **COLUMNS)


def test_the_dead_time_and_the_step_response_are_the_true_ones(model):
    response = model.fit.step_responses[:, 0, :, 0].mean(0)
    true = GAIN * (1 - (1 - 1 / LAG) ** np.maximum(np.arange(len(response)) - DELAY, 0))
    assert (model.fit.dead_time, model.dt, model.fit.doubts) == (DELAY, 0.5, ())
    np.testing.assert_allclose(response, true, atol=0.1 * GAIN)
    assert not response[:DELAY].any()


def test_the_bands_hold_about_as_much_as_they_claim(model):
    assert 0.8 < model.fit.coverage < 0.98
    assert "Dead time: about 4 steps (2)." in str(model)


def test_the_judges_episodes_are_rows_that_training_never_sees(model):
    def rows(part):
        return set((part.rows[:, None] + np.arange(model.max_episode_steps)).ravel())

    assert not rows(model.part) & rows(model.advice().training_env.part)


@pytest.mark.slow
def test_the_copy_of_the_logged_controller_does_nearly_as_well_as_it_did(model):
    assert 0.7 < upslope.evaluate(model.controller, model, episodes=40).mean / model.findings.logged_return < 1.5


def test_no_win_is_claimed_over_a_copy_that_is_worse_than_the_log(model):
    evidence, luck = model.advice().evidence, np.random.default_rng(0).normal(size=(2, 50))
    policy, copy = evidence.logged_return + luck + [[-10], [-50]]
    assert Verdict.of(policy, copy).beats_baseline is True
    verdict = Verdict.of(policy, copy, evidence)
    assert (verdict.beats_baseline, verdict.gain) == (False, pytest.approx(-10, abs=1))
    assert verdict.episodes <= len(logged()) / 5 / model.max_episode_steps


def test_leaving_the_logs_range_costs_more_than_the_error_does(model):
    response = upslope.simulate(lambda obs: [100.0], model, episodes=1).responses["policy"][0]
    errors = abs(response.readings[:-1, 0] - response.readings[1:, 1]) / model.tracking.scales[0]
    assert -response.rewards[-1] > 1.5 * errors[-1]


def test_an_episode_ends_at_the_level_where_the_logged_plant_tripped():
    log = logged()
    log["terminated"] = log["heat [K]"] > 118
    log = log[~(log.terminated & log.terminated.shift(fill_value=False))]
    model = upslope.identify(log, **COLUMNS)
    assert 118 < model.fit.trips[1, 0] < 121
    assert "It trips when heat goes above about 11" in str(model)
    full, off = (upslope.simulate(lambda obs, power=power: [power], model, episodes=1) for power in (100.0, 0.0))
    assert len(full.responses["policy"][0].rewards) < len(off.responses["policy"][0].rewards)
    assert full.responses["policy"][0].rewards.sum() < 5 * model.findings.logged_return


def test_a_saved_model_gives_the_same_episodes_and_a_damaged_one_is_refused(model, tmp_path):
    model.save(path := tmp_path / "heater.safetensors")
    again = upslope.make(str(path))
    returns = [
        upslope.simulate(one.controller, one, episodes=1).responses["policy"][0].rewards for one in (model, again)
    ]
    np.testing.assert_array_equal(*returns)
    assert str(again) == str(model)
    with files.reading(path, "model") as document:
        document["tracking"]["hold"] = 10**6
    files.write(path, "model", document)
    with pytest.raises(upslope.UpslopeError, match="runs past its log"):
        upslope.make(str(path))


@pytest.mark.parametrize(
    ("log", "changes", "message"),
    [
        (logged(300), {}, "too short"),
        (logged(600).assign(**{"power [%]": 5.0}), {}, "power never moves"),
        (logged(600).assign(**{"heat [K]": 5.0}), {}, "heat never changes"),
        (logged(600), {"actions": ["powr"]}, "Did you mean"),
        (logged(600), {"track": None}, "has no reward"),
        (logged(600), {"limits": {"power": (0, 1)}}, "outside its limits"),
    ],
)
def test_a_log_that_can_give_no_model_gets_one_clear_line(log, changes, message):
    with pytest.raises(upslope.UpslopeError, match=message) as caught:
        upslope.identify(log, **COLUMNS | changes)
    assert "\n" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize(("changes", "doubt"), [({"steps": 1_200}, "only 1,199 steps"), ({"dither": 0}, "cannot tell")])
def test_a_log_that_cannot_support_a_controller_gives_no_verdict(changes, doubt):
    run = upslope.train(upslope.identify(logged(**changes), **COLUMNS), "apg", steps=10_000, progress=False)
    assert run.beats_baseline is None
    assert doubt in str(run.verdict)


@pytest.mark.slow
def test_the_commands_go_from_a_spreadsheets_csv_to_a_run_that_resumes(model, tmp_path, monkeypatch, capsys, optimised):
    def answer(*arguments):
        with pytest.raises(SystemExit, match=r"^0$"):
            app([*arguments, "--json"])
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("Heater trial\n\n" + logged().to_csv(sep=";", decimal=",", index=False))
    columns = "--actions", "POWER", "--track", "heat=wanted", "--limit", "0<power<100"
    found = answer("identify", "log.csv", *columns)
    np.testing.assert_array_equal(upslope.make(found["model"]).steps.frames, model.steps.frames)
    assert (tmp_path / found["picture"]).stat().st_size
    assert answer("train", "log.csv", *columns, "--steps", "1000000", "--out", "run")["beats_baseline"] is True
    assert answer("resume", "run", "--env", "log.csv", "--steps", "1020000")["beats_baseline"] is True
