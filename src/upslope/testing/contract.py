"""What every agent must do. A check raises AssertionError if it fails, and SkipTest if it does not apply."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import SkipTest

import numpy as np

from upslope.agents.base import Agent
from upslope.common.arrays import NumpyArray
from upslope.errors import DivergenceError, UpslopeError
from upslope.policy.policy import Policy, load
from upslope.testing.subject import KINDS, VARIED, Subject
from upslope.training import api
from upslope.training.run import Run
from upslope.training.saving import checkpoint
from upslope.training.validation import validate

ZERO = np.zeros(1, np.float32)
DISCOUNT = 0.9
TOO_SLOW = "If it only learns slowly, raise steps, or give quicker value_settings."
IMPURE = (
    "Something that changes is probably kept outside the state, or is drawn from a generator other than the rng, "
    "noise and key that the methods are given."
)


def _require(condition: Any, expected: str, found: str, cause: str) -> None:
    if not condition:
        raise AssertionError(f"Expected {expected}, but {found}. {cause}")


def follows_the_interface(subject: Subject) -> None:
    """Its settings, state, actions and heads have the right types and shapes."""
    try:
        validate(subject.agent, subject.task)
    except UpslopeError as error:
        raise AssertionError(str(error)) from error


def bootstraps_through_a_time_limit(subject: Subject) -> None:
    """A reward of 1 at every step is worth 1 / (1 − γ), though episodes are cut off."""
    cause = "A lower value usually means that the target stops at `truncated`. Only `terminated` may stop it."
    _check_value(subject, -1, 1 / (1 - DISCOUNT), "episodes are only cut off", cause)


def stops_bootstrapping_at_termination(subject: Subject) -> None:
    """The same reward is worth less if every fifth step terminates."""
    cause = (
        "A higher value usually means that the target ignores `terminated`, or prefers `truncated` to it. "
        "A lower one may come from returns of several steps: ask for one step in value_settings."
    )
    # The observation does not show the time, so Q = 1 + γ (4/5) Q.
    _check_value(subject, 5, 1 / (1 - DISCOUNT * 4 / 5), "every fifth step terminates", cause)


def values_a_single_step(subject: Subject) -> None:
    """An episode of one step is worth its reward."""
    cause = "Either the target ignores `terminated`, or `heads` does not turn values back into the reward's units."
    _check_value(subject, 1, 1.0, "every step terminates", cause)


def _check_value(subject: Subject, terminate_after: int, expected: float, ending: str, cause: str) -> None:
    if not (subject.has_values and subject.bootstraps):
        raise SkipTest("The agent does not bootstrap values.")
    if "discount" not in subject.agent.settings():
        raise SkipTest("The agent has no setting called discount.")
    env = subject.probe(subject.learns_on, pay=1, terminate_after=terminate_after)
    run = subject.train(env, subject.value_settings | {"discount": DISCOUNT})
    value = _value(run.policy, ZERO)
    _require(
        abs(value - expected) <= 0.1 * expected,
        f"a value within 10% of {expected:.3g} where each step pays 1, γ is {DISCOUNT} and {ending}",
        f"it is {value:.3g}",
        f"{cause} {TOO_SLOW}",
    )


def _value(policy: Policy, obs: NumpyArray) -> Any:
    try:
        return policy.value(obs)
    except UpslopeError as error:
        raise AssertionError(f"{error} Give a q or a value in `heads`, or pass has_values=False.") from error


def learns_the_best_action(subject: Subject) -> None:
    """It finds the action that pays most, which depends on the observation."""
    slope = -0.5 if subject.uses_observations else 0.0
    env = subject.probe(subject.learns_on, penalty=1, best=0.3, slope=slope, spread=1, terminate_after=1)
    policy = subject.train(env, steps=subject.learning_steps).policy
    obs = np.array([[-0.7], [0.6]] if subject.discrete else [[-0.7], [0.0], [0.7]], np.float32)
    best = 0.3 + slope * obs[:, 0].astype(float)
    if subject.discrete:
        best = np.round(2 * best).astype(int)  # the actions −1, 0 and 1 stand for −0.5, 0 and 0.5
    found = np.ravel(policy(obs))
    _require(
        np.all(abs(found - best) <= 0.15),
        f"actions within 0.15 of {_listed(best)} at the observations {_listed(obs)}",
        f"they are {_listed(found)}",
        "Look at the sign of the loss, whether `act` explores, and whether `heads` applies the same layers as `act`. "
        "If it only learns slowly, raise learning_steps.",
    )


def _listed(numbers: NumpyArray) -> str:
    return ", ".join(f"{number:.4g}" for number in np.ravel(numbers))


def _differences(one: Run, other: Run) -> list[str]:
    """The names of the arrays in which two runs' states differ."""
    names = sorted(one.arrays.keys() | other.arrays.keys())
    return [name for name in names if not np.array_equal(one.arrays.get(name, ()), other.arrays.get(name, ()))]


def _require_steps(run: Run, steps: int, budget: int) -> None:
    _require(
        (run.steps, run.plan.steps) == (steps, budget),
        f"a run at step {steps} of {budget}",
        f"it is at step {run.steps} of {run.plan.steps}",
        "That is a fault of upslope's, not of the agent.",
    )


def a_pause_changes_nothing(subject: Subject) -> None:
    """A run that pauses within a rollout, and again at its end, finishes with the bits of one that never paused."""
    end_of_rollout = (subject.pause // subject.agent.horizon + 1) * subject.agent.horizon
    for kind in KINDS:
        paused = subject.shared_run(kind, subject.pause)
        _require_steps(paused, subject.pause, subject.short_budget)
        # The first resume takes the paused run's open environment. If this check is repeated, the episode is replayed.
        again = api.resume(paused, stop_at=end_of_rollout, replay_episode=not paused.live, progress=False)
        differing = _differences(subject.shared_run(kind), api.resume(again, progress=False))
        found = f"they differ in {', '.join(differing[:3])}"
        _require(not differing, f"the same state with and without pauses, on the {kind} probe", found, IMPURE)
        _require_steps(paused, subject.pause, subject.short_budget)


def resumes_from_its_checkpoint(subject: Subject) -> None:
    """A run that is written to a file and read back finishes with the bits of one that never stopped."""
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.write(subject.shared_run("compiled", subject.pause), Path(folder))
        restored = dataclasses.replace(checkpoint.read(Path(folder), subject.agent), out=None)
    resumed = api.resume(restored, subject.probe("compiled", **VARIED), progress=False)
    differing = _differences(subject.shared_run("compiled"), resumed)
    _require(
        not differing,
        "the same state from a checkpoint as from a run that never stopped",
        f"they differ in {', '.join(differing[:3])}",
        f"A setting may not survive being stored as JSON. {IMPURE}",
    )


def another_seed_gives_another_run(subject: Subject) -> None:
    """The seed decides the run."""
    for kind in KINDS:
        other = subject.train(subject.probe(kind, **VARIED), steps=subject.short_budget, seed=4, stop_at=subject.pause)
        differing = _differences(subject.shared_run(kind, subject.pause), other)
        _require(
            any(name.startswith("agent") for name in differing),
            f"two seeds to leave the agent in different states, on the {kind} probe",
            "they are the same",
            "`init` probably ignores its rng, and `learn` the rollout.",
        )


def the_saved_policy_is_the_policy(subject: Subject) -> None:
    """A policy that is saved and loaded gives the same actions and values, and only legal actions."""
    obs = np.linspace(-1, 1, 7, dtype=np.float32)[:, None]
    cause = "`heads` probably holds something that a file cannot, such as a subclass of a layer."
    for kind in KINDS:
        policy = subject.shared_run(kind, subject.pause).policy
        with tempfile.TemporaryDirectory() as folder:
            policy.save(Path(folder) / "policy.safetensors")
            loaded = load(folder, like=subject.agent)
        pairs = {"actions": (policy(obs), loaded(obs))}
        if subject.has_values:
            pairs["values"] = _value(policy, obs), _value(loaded, obs)
        for what, (before, after) in pairs.items():
            expected = f"the {what} {_listed(before)} after loading"
            _require(np.array_equal(before, after), expected, f"they are {_listed(after)}", cause)
        legal = all(loaded.action_space.contains(loaded(one)) for one in obs)
        _require(legal, f"actions in {loaded.action_space}", f"they are {_listed(loaded(obs))}", cause)


def takes_exactly_its_budget(subject: Subject) -> None:
    """The environment's own count of steps is the run's, at a pause and at the end."""
    env, budget = subject.probe("python", pay=1)(), subject.short_budget

    def require_count(run: Run, steps: int) -> None:
        _require_steps(run, steps, budget)
        cause = "An agent must never step an environment itself."
        _require(env.steps == steps, f"{steps} steps of the environment", f"it took {env.steps}", cause)

    paused = subject.train(env, steps=budget, stop_at=subject.pause)
    require_count(paused, subject.pause)
    require_count(api.resume(paused, progress=False), budget)


def python_and_compiled_environments_agree(subject: Subject) -> None:
    """It learns the same from the two versions of one probe."""
    stop = max(300, 2 * subject.first_update)
    python, compiled = (subject.train(subject.probe(kind, penalty=1, best=0.3), stop_at=stop).policy for kind in KINDS)
    pairs = {"action": (python(ZERO), compiled(ZERO))}
    if subject.has_values:
        pairs["value"] = _value(python, ZERO), _value(compiled, ZERO)
    for what, (one, other) in pairs.items():
        _require(
            np.all(abs(one - other) <= 2e-3),
            f"the same {what} after {stop} steps of the Python and the compiled probe",
            f"they are {_listed(one)} and {_listed(other)}",
            "`act` probably computes something else on NumPy's arrays than on JAX's, or on one observation than on a "
            "batch. Or the learning rate is so high that rounding errors grow.",
        )


def divergence_is_reported(subject: Subject) -> None:
    """A learning rate that blows up raises DivergenceError."""
    if subject.reckless_settings is None:
        raise SkipTest("The agent has no setting called learning_rate, and no reckless_settings were given.")
    for kind in KINDS:
        try:
            subject.train(subject.probe(kind, penalty=1000, best=0.3, spread=1), subject.reckless_settings)
            found = "training finished"
        except DivergenceError as error:
            found = "" if "learning rate" in str(error) else f"it gave no advice: {error}"
        _require(
            not found,
            f"a DivergenceError that blames the learning rate, on the {kind} probe",
            found,
            "Either the learning rate has no effect, or `learn` hides numbers that are not finite. If other settings "
            "make it diverge, give them as reckless_settings.",
        )


CHECKS: tuple[Callable[[Subject], None], ...] = (
    follows_the_interface,
    bootstraps_through_a_time_limit,
    stops_bootstrapping_at_termination,
    values_a_single_step,
    learns_the_best_action,
    a_pause_changes_nothing,
    resumes_from_its_checkpoint,
    another_seed_gives_another_run,
    the_saved_policy_is_the_policy,
    takes_exactly_its_budget,
    python_and_compiled_environments_agree,
    divergence_is_reported,
)


def check_agent(agent: Agent, **options: Any) -> dict[str, str]:
    """Run every check, and raise one AssertionError that lists all the failures. `options` are those of `Subject`.

    Returns "passed" for each check by name, or the reason why it was skipped.
    """
    subject = Subject(agent, **options)
    follows_the_interface(subject)  # if it does not, every other check would fail for that one reason
    outcomes, failures = {follows_the_interface.__name__: "passed"}, []
    for check in CHECKS[1:]:
        try:
            check(subject)
            outcomes[check.__name__] = "passed"
        except SkipTest as reason:
            outcomes[check.__name__] = f"skipped: {reason}"
        except (AssertionError, UpslopeError) as error:
            failures.append(f"{check.__name__}: {error}")
    if failures:
        raise AssertionError("\n\n".join([f"{agent.name} failed {len(failures)} of {len(CHECKS)} checks.", *failures]))
    return outcomes
