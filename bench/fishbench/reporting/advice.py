"""Which setup and threshold to use for a false-positive budget. Only validation figures choose."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean, variance

from fishbench.runs.ranking import Setup
from fishbench.runs.rows import Row
from fishbench.scoring.tradeoff import THRESHOLDS, Tradeoff

Tradeoffs = Mapping[str, Mapping[str, Tradeoff]]  # by run, then by part

_USEFUL_PRECISION = 0.5


@dataclass(frozen=True)
class Deployed:
    """One run at the lowest threshold whose validation rate is within the budget."""

    run: str
    threshold: float
    val_recall: float
    test_recall: float
    test_precision: float
    test_rate: float


@dataclass(frozen=True)
class Candidate:
    setup: Setup
    seeds: Sequence[Deployed]
    val_fish: int

    @property
    def val_recall(self) -> float:
        return mean(seed.val_recall for seed in self.seeds)

    @property
    def best(self) -> Deployed:
        return max(self.seeds, key=lambda seed: seed.val_recall)


def candidates(setups: Sequence[Setup], tradeoffs: Tradeoffs, budget: float) -> list[Candidate]:
    """Those that find the most validation fish within the budget first."""
    found = []
    for setup in setups:
        curves = {row["run"]: tradeoffs[row["run"]] for row in setup.rows if row["run"] in tradeoffs}
        usable = {run: parts for run, parts in curves.items() if parts["val"].fish.total and parts["val"].fooled.total}
        if usable:
            seeds = [_deployed(run, parts, budget) for run, parts in usable.items()]
            found.append(Candidate(setup, seeds, tradeoffs[seeds[0].run]["val"].fish.total))
    return sorted(found, key=lambda candidate: (-candidate.val_recall, candidate.best.run))


def answer(ranked: Sequence[Candidate], tradeoffs: Tradeoffs, budget: float) -> list[str]:
    """The advice in plain words, a sentence or two per entry."""
    if not ranked:
        return ["No run here has validation detections on both fish and fish-free images, so none can be advised."]
    first, chosen = ranked[0], ranked[0].best
    within = f"a false fish in at most {100 * budget:g}% of fish-free images"
    if not chosen.val_recall:
        return [f"No run finds any validation fish while seeing {within}. Train for longer, with --ood 0.3."]
    sentences = [
        f"For {within}, use {describe(first.setup.rows[0])}, at threshold {chosen.threshold:g}.",
        f"That is the run {chosen.run}. It was chosen on validation data, where it finds {chosen.val_recall:.0%} of "
        f"the fish. On the test images, which chose nothing, it finds {chosen.test_recall:.0%} and sees a false fish "
        f"in {chosen.test_rate:.1%}; {chosen.test_precision:.0%} of its boxes on the test frames are real fish.",
    ]
    val = tradeoffs[chosen.run]["val"]
    if val.precision[val.fooled.first_within(budget)] < _USEFUL_PRECISION:
        sentences.insert(
            1,
            "But do not count fish at that threshold: it spends the whole budget on recall, and most of its boxes on "
            "your own frames are false. Use the best-F1 threshold if it is higher, as `bench predict` does by default.",
        )
    if len(ranked) > 1:
        sentences.append(_lead(first, ranked[1]))
    if not val.fooled.can_support(budget):
        sentences.append(too_few(val.fooled.total, budget))
    return sentences


def too_few(images: int, budget: float) -> str:
    return (
        f"The {images} fish-free validation images are too few to support a rate of {100 * budget:g}%: even with no "
        f"false fish in them, the true rate may be {min(3 / images, 1):.1%}. Test on larger sources."
    )


def describe(row: Row) -> str:
    how = {"all": "", "none": " (audited)"}.get(row["update"], f" ({row['update']}-only)")
    if not row["ood"]:
        return f"{row['model']}{how}" + (" with no OOD images" if row["ood"] == 0 else f" from {row['weights']}")
    how += " (branched)" * row["branch"] + " (repaired)" * row["repair"]
    pick = "hard " if row["ood_pick"] == "hard" else ""
    return f"{row['model']}{how} with {row['ood']:.0%} {pick}OOD images from {row['ood_source'].replace('+', ', ')}"


def is_beyond_noise(first: Candidate, second: Candidate) -> bool:
    """Welch's test at 95% on the spread over seeds, plus the error of counting a limited number of fish."""
    from scipy.special import stdtrit  # slow to import, and `bench predict` needs none of it

    counting = sum(each.val_recall * (1 - each.val_recall) / each.val_fish for each in (first, second))
    spreads = [
        (variance(seed.val_recall for seed in each.seeds) / len(each.seeds), len(each.seeds) - 1)
        for each in (first, second)
    ]
    total, uncertain = counting + sum(spread for spread, _ in spreads), sum(s**2 / free for s, free in spreads)
    critical = stdtrit(total**2 / uncertain if uncertain else 1e9, 0.975)
    return bool(first.val_recall - second.val_recall > critical * math.sqrt(total))


def _lead(first: Candidate, second: Candidate) -> str:
    lead = (
        f"Its setup leads the next, {describe(second.setup.rows[0])}, by "
        f"{100 * (first.val_recall - second.val_recall):.1f} points of validation recall"
    )
    if min(len(first.seeds), len(second.seeds)) < 2:
        return f"{lead}. With one seed that cannot be told from noise: sweep with --seeds 0 1 2."
    return f"{lead}, which is {'beyond' if is_beyond_noise(first, second) else 'within'} noise."


def _deployed(run: str, parts: Mapping[str, Tradeoff], budget: float) -> Deployed:
    val, test = parts["val"], parts["test"]
    at = val.fooled.first_within(budget)
    return Deployed(
        run,
        *(
            float(each[at])
            for each in (THRESHOLDS, val.fish.shares, test.fish.shares, test.precision, test.fooled.shares)
        ),
    )
