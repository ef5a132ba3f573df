"""Which epoch's weights a run keeps, and when it stops."""

from collections.abc import Sequence
from dataclasses import dataclass

SCORE_TOLERANCE = 0.005


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    lr: float
    losses: dict[str, float]
    val_score: float
    val_false_positives: int | None  # not counted for an epoch that is already out of the running
    seconds: float


def contenders(history: Sequence[Epoch]) -> list[Epoch]:
    """The epochs that can still be chosen, whatever comes later. The first is the choice as things stand.

    That is the one with the fewest false positives among those within the tolerance of the best score.
    """
    best = max(epoch.val_score for epoch in history)
    close = [epoch for epoch in history if epoch.val_score >= best - SCORE_TOLERANCE]
    kept: list[Epoch] = []
    for epoch in sorted(close, key=lambda epoch: (epoch.val_false_positives or 0, -epoch.val_score, -epoch.number)):
        if not kept or epoch.val_score > kept[-1].val_score:
            kept.append(epoch)
    return kept


def has_stalled(history: Sequence[Epoch], patience: int) -> bool:
    if not history or not patience:
        return False
    best = max(history, key=lambda epoch: epoch.val_score)
    return best.val_score > 0 and history[-1].number - best.number >= patience
