"""Whether a policy beats a baseline, from the returns of both on the same episodes."""

import math
from dataclasses import dataclass

import scipy  # which imports a subpackage only when it is first used

from upslope.common.arrays import NumpyArray
from upslope.envs.description import Evidence
from upslope.reports.numbers import return_text

LEVEL = 0.95
ROUNDING = 1e-6  # of a return; float32 alone can make two equal controllers differ by this


@dataclass(frozen=True)
class Verdict:
    """The policy's gain in mean return over the baseline, and its 95% interval."""

    gain: float
    low: float
    high: float
    episodes: int
    on_a_model: bool = False  # that was learnt from a log
    doubt: str = ""  # why that model cannot be trusted
    crossings: tuple[int, int] | None = None  # the steps that the policy and the baseline had beyond a limit

    @classmethod
    def of(cls, policy: NumpyArray, baseline: NumpyArray, evidence: Evidence | None = None) -> Verdict:
        """Student's interval for paired differences, in which the luck of each episode cancels."""
        gains, count = policy - baseline, len(policy)
        if evidence and evidence.logged_return is not None:
            # A copy of a controller may be worse than the real one, not least for starting in mid-operation.
            gains -= max(0, evidence.logged_return - baseline.mean())
        count = min(count, evidence.independent) if evidence else count
        gain, margin = float(gains.mean()), math.inf
        if count > 1:
            margin = scipy.special.stdtrit(count - 1, (1 + LEVEL) / 2) * gains.std(ddof=1) / math.sqrt(count)
            margin = float(margin + ROUNDING * baseline.std() + ROUNDING * abs(baseline.mean()))
        return cls(gain, gain - margin, gain + margin, count, bool(evidence), evidence.doubt if evidence else "")

    @property
    def beats_baseline(self) -> bool | None:
        """None where the evidence cannot tell."""
        if self.crossings and self.crossings[0] > self.crossings[1]:
            return False
        if self.doubt:
            return None
        return True if self.low > 0 else False if self.high < 0 else None

    def __str__(self) -> str:
        if not self.crossings:
            return self._on_returns()
        if not any(self.crossings):
            return f"{self._on_returns()} Neither crossed a limit, which is no proof that neither can."
        counts = "The policy was beyond a limit in {:,} steps, and the baseline in {:,}.".format(*self.crossings)
        return (
            f"{counts} Keep the baseline."
            if self.crossings[0] > self.crossings[1]
            else f"{self._on_returns()} {counts}"
        )

    def _on_returns(self) -> str:
        if self.doubt:
            return f"The policy cannot be judged, since the model is in doubt. Keep the baseline. {self.doubt}"
        if self.episodes < 2:
            return "One episode cannot tell the policy from the baseline. Play more before you choose."
        gain, low, high = (return_text(float(f"{x:.3g}")) for x in (self.gain, self.low, self.high))
        evidence = f"its return differs by {gain} (95% interval {low} to {high}, over {self.episodes:,} episodes)"
        caution = " This is on a model of the plant, so try the policy with care." if self.on_a_model else ""
        return {
            True: f"The policy beats the baseline: {evidence}.{caution}",
            False: f"The policy is worse than the baseline: {evidence}. Keep the baseline.",
            None: f"The policy cannot be told from the baseline: {evidence}. Keep the baseline, or play more episodes.",
        }[self.beats_baseline]
