"""Training a run's checkpoint."""

import shutil
from collections.abc import Sequence
from functools import cached_property

from fishbench.console import stderr
from fishbench.errors import UsageError
from fishbench.runs.folder import TRAIN_IMAGES, RunFolder, write_table
from fishbench.runs.inputs import Inputs
from fishbench.runs.settings import Settings
from fishbench.runs.weights import Weights, alternatives, checkpoint_file
from fishbench.runs.worker import CheckpointWorker
from fishbench.training.augmentation import Augmenter
from fishbench.training.detection import DetectionTask
from fishbench.training.frames import Frames
from fishbench.training.loop import Schedule, fit
from fishbench.training.negatives import HardNegatives
from fishbench.training.selection import Epoch, contenders
from fishbench.training.starting import for_training, freeze_all_but_biases
from fishbench_adapters.adapter import Adapter
from fishbench_adapters.backbones import timm_model
from fishbench_adapters.checkpoints import read_checkpoint
from fishbench_adapters.errors import ModelError
from fishbench_adapters.spec import ModelSpec

# Weights, their average and the optimiser's two moments, twice while being replaced, and two contending epochs.
_MODEL_COPIES_ON_DISK = 10


class TrainingWorker(CheckpointWorker):
    def __init__(
        self,
        settings: Settings,
        spec: ModelSpec,
        inputs: Inputs,
        folder: RunFolder,
        weights: Weights,
        trunk: RunFolder | None,
    ) -> None:
        super().__init__(settings, spec, inputs, folder)
        self.weights = weights
        self.trunk = trunk
        if not folder.checkpoint.exists():
            self._check_disk_space(self._start[0])

    @cached_property
    def _start(self) -> tuple[Adapter, list[str]]:
        file = checkpoint_file(self.weights, self.spec)
        checkpoint = read_checkpoint(file) if file else None
        adapter, new_layers = for_training(self.spec, self.inputs.classes, self.imgsz, self.settings.seed, checkpoint)
        if self.weights.kind == "backbone":
            try:
                adapter.load_backbone(timm_model(self.weights.source))
            except ModelError as error:
                raise ModelError(f"{error} {alternatives(self.spec, 'backbone')}") from error
        if self.settings.update != "all":
            freeze_all_but_biases(adapter.network, new_layers if self.settings.update == "bias" else ())
        return adapter, new_layers

    def make_checkpoint(self) -> None:
        settings, recipe = self.settings, self.spec.recipe
        adapter, new_layers = self._start
        del self._start  # the trained network is not needed once it is saved
        frozen, (epochs, lr) = settings.frozen_epochs(), settings.epochs_and_lr()
        schedule = Schedule(epochs, settings.patience, settings.batch, lr, settings.seed, recipe, frozen)
        if self.trunk:
            adapter.load(read_checkpoint(self.trunk.checkpoint), with_class_layers=True)
        ood = self.inputs.ood_train()
        # Ordered by content, so that renaming files changes nothing.
        tank, pool = self.inputs.split("train"), self.inputs.pool()
        samples = sorted(tank if self.inputs.pools else [*tank, *ood], key=lambda sample: sample.digest)
        negatives = HardNegatives(pool, self.inputs.always, len(ood), epochs) if self.inputs.pools else None
        how = ", as a repair" * settings.is_repair + ", resuming" * (self.folder.resume / "state.pt").exists()
        stderr.print(
            f"Training {self.spec.name} on {len(tank)} frames and {len(ood)} OOD images "
            f"({self.hardware.describe()}){how}"
        )
        self._write_image_list()

        frames = Frames(self.imgsz, stretch=self.spec.stretch, budget_bytes=int(settings.cache_gb * 1e9))
        augmenter = Augmenter(samples, frames, recipe, masks=self.spec.masks)
        val, limits = self.inputs.split("val"), self.limits(masks=False)
        task = DetectionTask(adapter, augmenter, val, self.inputs.ood_val, limits, self.hardware, epochs, negatives)
        history, state = fit(task, schedule, self.hardware, self.folder.resume)

        self._write_history(history)
        chosen, parameters = contenders(history)[0], list(adapter.network.parameters())
        training = {
            "epochs_trained": len(history),
            "chosen_epoch": chosen.number,
            "val_map": chosen.val_score,
            "seconds": round(sum(epoch.seconds for epoch in history), 1),
            "parameters": sum(each.numel() for each in parameters),
            "trainable_parameters": sum(each.numel() for each in parameters if each.requires_grad),
            "new_class_layers": new_layers,
        }
        self.save(state, self.inputs.classes, training)

    def _check_disk_space(self, adapter: Adapter) -> None:
        needed = _MODEL_COPIES_ON_DISK * sum(each.nbytes for each in adapter.network.parameters())
        needed -= sum(file.stat().st_size for file in self.folder.resume.glob("*.pt"))
        place = next(folder for folder in self.folder.checkpoint.resolve().parents if folder.exists())
        if (free := shutil.disk_usage(place).free) < needed:
            raise UsageError(
                f"Training needs {needed / 1e6:,.0f} MB on the disk of {self.settings.results}, which has "
                f"{free / 1e6:,.0f} MB free. Free some disk space, or give --results on another disk."
            )

    def _write_image_list(self) -> None:
        groups = {"in-domain": self.inputs.split("train")} | self.inputs.added
        for name, pool in self.inputs.pools.items():  # any of these may be picked
            groups[name] = list(dict.fromkeys([*groups[name], *pool]))
        rows = [
            {"source": name, "name": each.name, "sha256": each.digest} for name, part in groups.items() for each in part
        ]
        earlier = self.weights.trained_on() - {row["sha256"] for row in rows}
        rows += [{"source": "starting weights", "name": "", "sha256": digest} for digest in sorted(earlier)]
        write_table(self.folder.path / TRAIN_IMAGES, list(rows[0]), rows)

    def _write_history(self, history: Sequence[Epoch]) -> None:
        rows = [
            {"epoch": epoch.number, "lr": epoch.lr, "loss": sum(epoch.losses.values())}
            | {f"loss_{name}": value for name, value in epoch.losses.items()}
            | {"val_map": epoch.val_score, "val_false_positives": epoch.val_false_positives, "seconds": epoch.seconds}
            for epoch in history
        ]
        write_table(self.folder.history, list(rows[0]), rows)
