"""A log gives the same steps however it was saved."""

import numpy as np
import pandas as pd
import pytest

import upslope
from upslope.models import log

ROWS = 40
RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "time": np.arange(ROWS) * 0.5,
        "wanted": np.repeat([1000.5, 1200.25], 20),
        "level": RNG.normal(1100, 50, ROWS).round(2),
        "flow": RNG.uniform(0, 1, ROWS).round(3),
    }
)
STAMPS = pd.Timestamp("2024-01-31 23:59:50") + pd.to_timedelta(CLEAN.time * 2, "s")


def read(given, **roles):
    return log.read(given, ["flow"], ["level", "wanted"], roles)


def saved(tmp_path, text, name="log.csv"):
    (tmp_path / name).write_text(text, "utf-8")
    return tmp_path / name


def csv(table=CLEAN, **options):
    return table.to_csv(**{"index": False} | options)


def with_line(text, number, line):
    lines = text.splitlines()
    return "\n".join([*lines[:number], line, *lines[number:]])


VARIANTS = {
    "plain": csv(),
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "tabs": csv(sep="\t"),
    "a mark, a title and empty rows": "\ufeffTank 3, level trial\n\n" + csv().replace("\n", "\r\n\r\n"),
    "units and capitals": csv(CLEAN.rename(columns={"time": "Time (s)", "level": "LEVEL [mm]", "flow": "Flow (l/s)"})),
    "a row of units": with_line(csv(), 1, "s,mm,mm,l/s"),
    "the header again": with_line(csv(), 15, "time,wanted,level,flow"),
    "a row twice": with_line(csv(), 15, csv().splitlines()[15]),
    "text and an index": csv(CLEAN.assign(quality="Good", note=[f"n{i}" for i in range(ROWS)]), index=True),
    "a comma after each row": csv().replace("\n", ",\n"),
    "thousands": csv(CLEAN.assign(level=CLEAN.level.map("{:,.2f}".format))),
    "newest first": csv(CLEAN[::-1]),
    "jitter": csv(CLEAN.assign(time=CLEAN.time + RNG.uniform(-0.05, 0.05, ROWS))),
    "ISO dates": csv(CLEAN.assign(time=STAMPS)),
    "days first": csv(CLEAN.assign(time=STAMPS.dt.strftime("%d.%m.%Y %H:%M:%S"))),
    "a date and a time": csv(CLEAN.assign(time=STAMPS.dt.strftime("%H:%M:%S"), date=STAMPS.dt.date)[["date", *CLEAN]]),
    "dates with points, beside decimal commas": csv(
        CLEAN.assign(time=STAMPS.dt.strftime("%H:%M:%S"), date=STAMPS.dt.strftime("%d.%m.%Y"))[["date", *CLEAN]],
        sep=";",
        decimal=",",
    ),
    "dates by another name, newest first": csv(CLEAN.assign(time=STAMPS).rename(columns={"time": "Date/Time"})[::-1]),
    "seconds by another name": csv(CLEAN.rename(columns={"time": "t_s"})),
    "whole seconds with no fraction": csv(
        CLEAN.assign(
            time=[
                f"1/31/2024 10:00:{time:02.0f}" if time % 1 == 0 else f"1/31/2024 10:00:{time:04.1f}"
                for time in CLEAN.time
            ]
        )
    ),
    "no time": csv(CLEAN.drop(columns="time")),
}


def assert_is_clean(found):
    (stretch,) = found.stretches
    np.testing.assert_array_equal(np.hstack(stretch[:2]), CLEAN[["wanted", "level", "flow"]])


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_gives_the_clean_ones_steps(name, tmp_path):
    assert_is_clean(read(saved(tmp_path, VARIANTS[name])))


def test_a_data_frame_does_too_with_its_times_as_the_index():
    found = read(CLEAN.drop(columns="time").set_index(STAMPS.rename(None)))
    assert_is_clean(found)
    assert found.dt == 1


def test_units_are_kept(tmp_path):
    found = read(saved(tmp_path, VARIANTS["units and capitals"]))
    assert (found.readings, found.actions, found.dt) == (("wanted", "LEVEL [mm]"), ("Flow [l/s]",), 0.5)


def lengths(given, **roles):
    return [len(stretch.actions) for stretch in read(given, **roles).stretches]


def test_no_step_spans_a_gap_an_episodes_end_or_two_files(tmp_path):
    assert lengths(CLEAN.drop(index=[10, 11])) == [10, 28]
    assert lengths(CLEAN.assign(batch=np.repeat(["a", "b"], 20)), episode="batch") == [20, 20]
    assert lengths(CLEAN.assign(done=CLEAN.index == 4)) == [5, 35]
    other = saved(tmp_path, csv(CLEAN[["flow", "level", "time", "wanted"]]))
    first, second = read([CLEAN, other]).stretches
    np.testing.assert_array_equal(first.readings, second.readings)


def test_a_short_hole_in_a_reading_is_filled_and_any_other_breaks_the_stretch(tmp_path):
    def without(column, rows):
        return saved(
            tmp_path, csv(CLEAN.assign(**{column: CLEAN[column].astype(object).mask(CLEAN.index.isin(rows), "Bad")}))
        )

    (stretch,) = read(without("level", [7])).stretches
    assert stretch.readings[7, 1] == pytest.approx(CLEAN.level[[6, 8]].mean())
    assert lengths(without("level", range(10, 20))) == [10, 20]
    assert lengths(without("flow", [10])) == [10, 29]


LONG = pd.concat([CLEAN.drop(columns="time")] * 20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("time,wanted,level,flow\n", "no rows under its header"),
        (csv(), "too short: it has 40 steps"),
        (csv().replace("flow", "flows"), "Did you mean 'flows'"),
        (csv(LONG.assign(flow=0.5)), "flow never moves"),
        (csv(LONG.assign(level=3)), "level never changes"),
        (csv(LONG.assign(flow="open")), "'flow' holds no numbers"),
        (csv(CLEAN.assign(time=CLEAN.time**3)), "even pace"),
        ("wanted;level;flow\n1,234;5;6\n", "could be 1.2340 or 1234"),
    ],
    ids=range(9),
)
def test_a_log_that_cannot_serve_gets_one_clear_line(text, message, tmp_path):
    with pytest.raises(upslope.UpslopeError, match=message) as caught:
        upslope.identify(saved(tmp_path, text), actions=["flow"], track={"level": "wanted"})
    assert "\n" not in str(caught.value)


def test_a_file_that_is_neither_a_log_nor_an_mdp_is_told_what_each_needs(tmp_path):
    with pytest.raises(upslope.UpslopeError, match=r"needs state, action.*--actions"):
        upslope.train(str(saved(tmp_path, csv())))


def test_names_may_be_copied_from_the_header(tmp_path):
    assert_is_clean(log.read(saved(tmp_path, VARIANTS["units and capitals"]), ["Flow (l/s)"], ["LEVEL [mm]"], {}))


def test_bad_rows_break_a_log_that_has_no_times(tmp_path):
    found = read(saved(tmp_path, with_line(VARIANTS["no time"], 11, "Bad,Bad,Bad")))
    assert [len(stretch.actions) for stretch in found.stretches] == [10, 30]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (csv(index=True).removeprefix(","), "more numbers than the header"),
        (csv(CLEAN.assign(lab=CLEAN.level[::10])), "'lab' is mostly empty"),
        (csv(CLEAN.assign(time=STAMPS.astype(str).where(CLEAN.time < 15, "later"))), "no time that can be read"),
    ],
)
def test_a_log_that_would_lose_or_shift_rows_is_refused(text, message, tmp_path):
    with pytest.raises(upslope.UpslopeError, match=message):
        read(saved(tmp_path, text))


@pytest.mark.parametrize("written", ["(0.25)", "0.25-", "−０.２５"])
def test_a_negative_number_may_be_written_as_accountants_do(written, tmp_path):
    found = read(saved(tmp_path, csv(CLEAN.assign(flow=[written, *CLEAN.flow[1:]]))))
    assert found.stretches[0].actions[0] == -0.25
