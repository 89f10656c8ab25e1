"""What `upslope train` and `resume` say at the end."""

import dataclasses
from typing import TYPE_CHECKING, Any

from upslope.cli.output import Answer
from upslope.cli.shell import command
from upslope.reports.numbers import crossings_text, finite, return_text

if TYPE_CHECKING:
    from upslope.evaluation.evaluation import Evaluation
    from upslope.training.run import Run
    from upslope.training.scoring.closing import Closing


def scores(result: Evaluation) -> dict[str, float]:
    return {
        "mean_return": result.mean,
        "std_return": result.std,
        "episodes": len(result.returns),
        "capped": result.capped,
    }


def score_line(result: Evaluation) -> str:
    count = len(result.returns)
    mean = return_text(result.mean, result.std)
    if count == 1:
        return f"Return {mean} in one episode{_cut_off_note(result)}."
    return f"Mean return {mean} ± {result.std:.3g} over {count:,} episodes{_cut_off_note(result)}."


def _cut_off_note(result: Evaluation) -> str:
    which = "" if len(result.returns) == 1 else f"{result.capped:,} of them "
    return f", {which}cut off unfinished at {result.lengths.max():,} steps" if result.capped else ""


def report(answer: Answer, run: Run, options: dict[str, Any]) -> None:
    """`options` are the flags that the run does not remember, which the command to continue it must repeat."""
    from upslope.policy.policy import POLICY_FILE
    from upslope.training.saving.folder import BEST_FILE, CURVE_FILE

    assert run.out is not None
    assert run.source is not None
    answer.data = {"steps": run.steps, "seconds": run.seconds, "mean_return": run.mean_return, "capped": run.capped}
    answer.data |= {"out": str(run.out), "agent": run.agent.name, "reached": run.reached, "settings": run.settings}
    answer.lines = [f"{'Paused after' if run.paused else 'Trained for'} {run.steps:,} steps in {run.seconds:.1f} s."]
    if run.plan.until_return is not None and not run.paused:
        answer.lines.append(f"The return {run.plan.until_return:.12g} was {'' if run.reached else 'not '}reached.")
    closing = None if run.paused or run.reached or answer.status else _closing(run)
    if closing:
        _tell_scores(answer, run, closing)
    else:
        _tell_latest(answer, run)
    if run.crossings is not None:
        answer.data["crossings"] = run.crossings
        answer.lines.append(crossings_text(run.crossings))
    if run.verdict:
        answer.data |= {"beats_baseline": run.beats_baseline, "verdict": finite(dataclasses.asdict(run.verdict))}
    policy = run.out / (BEST_FILE if closing and closing.best_is_better and not run.verdict else POLICY_FILE)
    answer.data["policy"] = str(policy)
    flags = {
        "--env": None if run.source.id == run.source.name else run.source.name,
        **options,
        "--steps": None if run.paused else 2 * run.steps,
    }
    words = ["upslope", "resume", run.out]
    for flag, value in flags.items():
        if value:
            words += [flag, value]
    answer.lines += [
        *([str(run.verdict)] if run.verdict else []),
        f"Policy: {policy}",
        f"Curve:  {run.out / CURVE_FILE}",
        f"To {'continue' if run.paused else 'train for longer'}: {command(*words)}",
    ]


def _closing(run: Run) -> Closing | None:
    from upslope.training.scoring.closing import closing_scores

    if not run.metrics or run.metrics[-1]["eval_return"] is None:  # evaluation is off, or has no copy to use
        return None
    try:
        return closing_scores(run)
    except KeyboardInterrupt:  # the run is saved, so Ctrl-C skips only this
        return None


def _tell_latest(answer: Answer, run: Run) -> None:
    from upslope.training.run import latest_evaluation, latest_return_text

    if text := latest_return_text(run.metrics, run.plan.eval_every):
        evaluated = latest_evaluation(run.metrics, run.plan.eval_every)
        answer.lines.append(
            f"Mean return {text} {'when last measured' if evaluated else 'in recent training episodes'}."
        )


def _tell_scores(answer: Answer, run: Run, closing: Closing) -> None:
    from upslope.training.saving.folder import BEST_FILE

    answer.data |= scores(closing.last)
    answer.lines.append(score_line(closing.last))
    if closing.sampled:
        answer.data["sampled"] = scores(closing.sampled)
        answer.lines.append(
            f"That is with the likeliest actions. Drawing them as in training (--sample, or sample=True): "
            f"{score_line(closing.sampled)}"
        )
    if closing.contest:
        last, best = closing.contest
        step = run.best_policy.origin.steps
        count = len(best.returns)
        answer.data["fresh_episodes"] = {"last": scores(last), "best": scores(best) | {"step": step}}
        if closing.best_is_better:
            ahead, behind = (return_text(one.mean, best.mean - last.mean) + _cut_off_note(one) for one in (best, last))
            episodes = "a fresh episode" if count == 1 else f"{count:,} fresh episodes"
            answer.lines.append(
                f"That is the last policy. The one from step {step:,} is better on {episodes}: "
                f"{ahead}, against {behind}."
            )
    elif (step := run.best_policy.origin.steps) != run.steps:  # episodes are too slow to play more of
        answer.lines.append(
            f"That is the last policy. The one from step {step:,}, in {BEST_FILE}, scored higher during the run."
        )
