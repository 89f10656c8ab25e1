"""The C header as firmware: its names, its size, and its builds for two microcontrollers."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from policy.exported import STRICT, needs_gcc
from policy.test_guards import ORIGIN, POWER, READINGS

from upslope.agents.base import Task
from upslope.agents.value_gradient.svg import SVG
from upslope.data.units.moments import Moments
from upslope.policy.policy import Policy
from upslope.spaces.actions import Actions
from upslope.spaces.memory import Filters
from upslope.spaces.observations import Observations

STEPS, DEAD_AT = 60, 30
LOOP = f"""
static void run(void (*tell)(long)) {{
    heater_memory memory;
    float observation[HEATER_OBSERVATION_SIZE], action[HEATER_ACTION_SIZE], heat = 300;
    int step;
    tell(heater_self_test());
    heater_reset(&memory);
    for (step = 0; step < {STEPS}; step++) {{
        observation[HEATER_IN_WANTED] = HEATER_MOST_WANTED;
        observation[HEATER_IN_HEAT] = step == {DEAD_AT} ? 0 : heat;
        tell(heater_act(&memory, observation, action));
        tell((long)(1000 * action[HEATER_OUT_POWER]));
        heat += 0.1f * (290 + action[0] - heat);
    }}
}}
"""
MEGA = """
#include <avr/io.h>
#include <avr/sleep.h>
#include <stdio.h>
static void tell(long number) {
    char text[16], *letter;
    sprintf(text, "<%ld>\\n", number);
    for (letter = text; *letter; letter++) { loop_until_bit_is_set(UCSR0A, UDRE0); UDR0 = *letter; }
}
int main(void) { UCSR0B = _BV(TXEN0); run(tell); tell(0); sleep_mode(); }
"""


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


@pytest.fixture
def policy(tmp_path):
    """With `svg`'s own layers and sizes, and random weights."""
    rng, observations = np.random.default_rng(0), Observations(READINGS, filters=Filters(2, (True,), 24, ((1, 0),)))
    task = Task(observations, Actions(POWER), 1, 5_000)
    agent = SVG().ready_for(task)
    state, centres = agent.init(task, rng), np.zeros(observations.layout.measured, np.float32)
    centres[-3:-1] = 320
    state = state._replace(units=state.units._replace(obs=Moments(np.float32(1), centres, 0 * centres + 50)))
    heads = agent.heads(state, 1)
    first, beside, last, squash = heads.action
    last = last._replace(weight=rng.normal(0, 0.1, last.weight.shape).astype(np.float32))
    trained = np.float32([[300, 290], [340, 345]])
    policy = Policy(*task[:2], heads._replace(action=(first, beside, last, squash)), ORIGIN, trained=trained)
    policy.on_fault = "hold"
    policy.footprint = policy.export(tmp_path / "heater.h")
    return policy


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, timeout=60)
    return done.stdout + done.stderr


def test_the_header_names_its_signals_and_uses_no_double(policy, tmp_path):
    text = (tmp_path / "heater.h").read_text()
    for line in ("HEATER_IN_HEAT 1 /* K */", "HEATER_SAMPLE_PERIOD 0.5f", "HEATER_LEAST_HEAT (290.000000f)"):
        assert f"#define {line}\n" in text
    assert "double" not in text
    weights = sum(layer.weight.size for layer in policy.heads.action if hasattr(layer, "weight"))
    assert 4 * weights < policy.footprint.flash < 6 * weights
    assert 2 * weights < policy.footprint.operations < 3 * weights
    assert policy.footprint.functions == 32 + 1 + policy.observations.layout.measured


@needs_gcc
def test_a_program_holds_the_weights_once_and_its_self_test_finds_a_wrong_one(policy, tmp_path):
    (tmp_path / "one.c").write_text('#include "heater.h"\nint other(void) { return heater_self_test(); }')
    main = '#include "heater.h"\nint other(void);\nint main(void) { return heater_self_test() + other() > 0; }'
    (tmp_path / "two.c").write_text(main)
    run(tmp_path, "gcc", "-std=c99", *STRICT, "one.c", "two.c", "-lm", "-o", "program")
    run(tmp_path, "./program")
    some_weights = np.asarray(policy.heads.action[0].weight)[:8, 0].tobytes()
    program = (tmp_path / "program").read_bytes()
    assert program.count(some_weights) == 1
    (tmp_path / "program").write_bytes(program.replace(some_weights, np.float32([9] * 8).tobytes()))
    assert subprocess.run("./program", cwd=tmp_path, check=False).returncode == 1


@needs("arm-none-eabi-gcc")
def test_it_builds_for_a_cortex_m4f_with_no_double_arithmetic(policy, tmp_path):
    main = "static void tell(long x) { *(volatile long *)0x40000000 = x; }\nint main(void) { run(tell); return 0; }\n"
    (tmp_path / "main.c").write_text(f'#include "heater.h"\n{LOOP}{main}')
    target = "-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-Os"
    run(tmp_path, "arm-none-eabi-gcc", "-std=c99", *target, *STRICT, "-c", "main.c")
    assert not re.search("__aeabi_(d|f2d)", run(tmp_path, "arm-none-eabi-nm", "main.o"))
    run(tmp_path, "arm-none-eabi-gcc", *target, "main.o", "--specs=nosys.specs", "-Wl,--gc-sections", "-lm")


@needs("avr-gcc", "simavr")
@pytest.mark.parametrize("compiler", ["avr-gcc", "avr-g++"])
def test_on_an_emulated_arduino_mega_it_follows_python_in_closed_loop(compiler, policy, tmp_path):
    (tmp_path / "main.c").write_text(f'#include "heater.h"\n{LOOP}{MEGA}')
    run(tmp_path, compiler, "-mmcu=atmega2560", "-Os", "-Wall", "-Wextra", "-Werror", "main.c", "-lm", "-o", "main.elf")
    flash, in_ram, *_ = map(int, run(tmp_path, "avr-size", "main.elf").splitlines()[1].split()[:3])
    assert in_ram < 100 < policy.footprint.flash < flash
    printed = run(tmp_path, "simavr", "-m", "atmega2560", "-f", "16000000", "main.elf")
    failures, *numbers = map(int, re.findall(r"<(-?\d+)>", printed)[: 1 + 2 * STEPS])
    heat, expected = 300.0, []
    for step in range(STEPS):
        expected.append(policy([340, 0 if step == DEAD_AT else heat])[0])
        heat += 0.1 * (290 + expected[-1] - heat)
    assert (failures, np.flatnonzero(numbers[::2]).tolist()) == (0, [DEAD_AT])
    assert np.ptp(expected) > 5
    np.testing.assert_allclose(np.array(numbers[1::2]) / 1000, expected, atol=0.01)
