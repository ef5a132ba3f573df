"""`--ood-pick hard`: each epoch's OOD images are those of the pool that fool the model most."""

from collections.abc import Sequence

import numpy as np

from fishbench.training.predictor import Predictor
from fishbench_datasets.types import Sample

_EPOCHS_PER_ROUND = 3
_SHARPNESS = 2  # an image's chance grows with this power of its score


class HardNegatives:
    def __init__(self, pool: Sequence[Sample], always: Sequence[Sample], count: int, epochs: int) -> None:
        self.pool = pool
        self.always = always
        self.count = count
        # A short run, such as a repair, changes too fast for old scores to say much.
        self.epochs_per_round = min(_EPOCHS_PER_ROUND, max(epochs // 3, 1))

    def is_due(self, epoch: int) -> bool:
        return (epoch - 1) % self.epochs_per_round == 0

    def mine(self, predictor: Predictor) -> list[float]:
        """How much each pool image fools the model: its highest score."""
        return [float(found.scores.max(initial=predictor.limits.score_floor)) for found in predictor.predict(self.pool)]

    def draw(self, scores: Sequence[float], rng: np.random.Generator) -> list[Sample]:
        """By chance, not strictly the top: the epochs between two rounds then see different images."""
        keys = _SHARPNESS * np.log(scores) + rng.gumbel(size=len(scores))
        return [*self.always, *(self.pool[row] for row in np.argsort(-keys)[: self.count - len(self.always)])]
