"""The training loop. It knows no model family and no kind of label."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from fishbench.training.hardware import Hardware
from fishbench.training.parallel import in_batches
from fishbench.training.progress import report_epoch, step_bar
from fishbench.training.selection import SCORE_TOLERANCE, Epoch, contenders, has_stalled
from fishbench.training.stepper import Stepper
from fishbench_adapters.spec import Recipe
from fishbench_datasets.places import replacing

Item = TypeVar("Item")


class Task(Protocol[Item]):
    network: nn.Module
    score_name: str

    def __len__(self) -> int: ...

    def prepare_epoch(self, network: nn.Module, epoch: int, rng: np.random.Generator, notes: dict[str, Any]) -> None:
        """Choose the epoch's items. `notes` is kept with the state, for what a resumed run could not work out again."""

    def item(self, index: int, rng: np.random.Generator, epoch: int) -> Item: ...

    def loss(self, batch: Sequence[Item]) -> dict[str, Tensor]: ...

    def validate(self, network: nn.Module, contending_from: float) -> tuple[float, int | None]:
        """The validation score and, if it reaches `contending_from`, the number of false positives."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int
    batch: int
    lr: float
    seed: int
    recipe: Recipe
    frozen_epochs: int = 0  # the last ones, in which the normalisation statistics stay as they are

    def lr_at(self, step: int, steps_per_epoch: int) -> float:
        """Linear warm-up over at most a third of the run, on top of linear decay."""
        total = self.epochs * steps_per_epoch
        warmup = min(self.recipe.warmup_epochs * steps_per_epoch, total / 3)
        return self.lr * min((step + 1) / max(warmup, 1), 1) * (1 - (1 - self.recipe.final_lr_share) * step / total)


def fit(
    task: Task[Item], schedule: Schedule, hardware: Hardware, folder: Path
) -> tuple[list[Epoch], dict[str, Tensor]]:
    """Train, resuming from `folder` if it holds an earlier attempt. Return the history and the chosen weights.

    All randomness derives from the seed and the epoch, so a resumed run repeats an uninterrupted one.
    """
    stepper = Stepper(task.network, task.loss, schedule.recipe, hardware)
    history: list[Epoch] = []
    notes: dict[str, Any] = {}
    if (folder / "state.pt").exists():
        saved = _load(folder / "state.pt")
        stepper.load_state_dict(saved)
        history, notes = [Epoch(**epoch) for epoch in saved["history"]], saved["notes"]
        del saved
    steps_per_epoch = math.ceil(len(task) / schedule.batch)

    with step_bar(stepper.steps, schedule.epochs * steps_per_epoch) as advance:
        while len(history) < schedule.epochs and not has_stalled(history, schedule.patience):
            started, number = time.perf_counter(), len(history) + 1
            task.prepare_epoch(stepper.average, number, np.random.default_rng([schedule.seed, 0, number]), notes)
            _begin_epoch(task.network, schedule, number)
            sums: dict[str, Tensor] = {}
            for batch in _batches(task, schedule.seed, number, steps_per_epoch, hardware):
                lr = schedule.lr_at(stepper.steps, steps_per_epoch)
                sums = {name: term + sums.get(name, 0) for name, term in stepper.step(batch, lr).items()}
                advance()
            losses = {name: total.item() / steps_per_epoch for name, total in sums.items()}
            if not math.isfinite(sum(losses.values())):
                raise FloatingPointError(f"the loss is not finite in epoch {number}")
            best = max((epoch.val_score for epoch in history), default=0.0)
            score, false_positives = task.validate(stepper.average, best - SCORE_TOLERANCE)
            history.append(Epoch(number, lr, losses, score, false_positives, time.perf_counter() - started))
            _save_epoch(stepper, history, notes, folder)
            report_epoch(history[-1], schedule.epochs, task.score_name)
    return history, _load(folder / f"epoch-{contenders(history)[0].number}.pt")


def _begin_epoch(network: nn.Module, schedule: Schedule, number: int) -> None:
    torch.manual_seed(int(np.random.default_rng([schedule.seed, number]).integers(2**63)))
    network.train()
    if number > schedule.epochs - schedule.frozen_epochs:
        for module in network.modules():
            if isinstance(module, nn.modules.batchnorm._NormBase):
                module.eval()


def _batches(task: Task[Item], seed: int, epoch: int, count: int, hardware: Hardware) -> Iterator[list[Item]]:
    """Every item once, in batches of nearly equal size: a last batch of one image would upset BatchNorm."""
    order = np.random.default_rng([seed, epoch, 0]).permutation(len(task))
    batches = [indices.tolist() for indices in np.array_split(order, count)]
    return in_batches(
        lambda index: task.item(index, np.random.default_rng([seed, epoch, index + 1]), epoch), batches, hardware
    )


def _save_epoch(stepper: Stepper[Item], history: Sequence[Epoch], notes: dict[str, Any], folder: Path) -> None:
    """In this order, a kill at any point leaves a state whose contenders are all on disk."""
    needed = {folder / f"epoch-{epoch.number}.pt" for epoch in contenders(history)}
    if (latest := folder / f"epoch-{history[-1].number}.pt") in needed:
        _save(stepper.average.state_dict(), latest)
    _save(stepper.state_dict() | {"history": [asdict(epoch) for epoch in history], "notes": notes}, folder / "state.pt")
    for file in set(folder.iterdir()) - needed - {folder / "state.pt"}:
        file.unlink()


def _save(content: dict[str, Any], file: Path) -> None:
    with replacing(file) as draft, draft.open("wb") as stream:
        try:
            torch.save(content, stream)
        except RuntimeError as error:  # torch hides a full disk behind a complaint about its archive
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def _load(file: Path) -> dict[str, Any]:
    return torch.load(file, map_location="cpu", weights_only=True)
