"""What a user can ask of a classifier's run."""

from dataclasses import dataclass, replace
from typing import Any

from fishbench.errors import UsageError
from fishbench.runs.settings import Place, Settings, check_fields
from fishbench_adapters.classifiers.models import CLASSIFIERS, ClassifierSpec

PROTOCOLS = ("scene", "paper")


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings:
    data: Place = "u45"
    model: str = CLASSIFIERS[0].name
    folds: int | None = None  # one split
    protocol: str = "scene"
    leave_out: str | None = None
    test_data: Place | None = None
    positive: str | None = None  # the last class
    frozen: int | None = None  # this and the next four: the model's own
    epochs: int | None = None
    patience: int | None = None
    imgsz: int | None = None
    lr: float | None = None
    batch: int = 32
    seed: int = 0
    amp: bool = True
    device: str | None = None
    cache_gb: float = Settings.cache_gb
    results: Place = Settings.results

    def __post_init__(self) -> None:
        check_fields(self, {"protocol": PROTOCOLS})
        if self.test_data and (self.folds or self.protocol == "paper"):
            raise UsageError("--test-data tests on the whole of another set. Leave out --folds and --protocol.")

    def completed_for(self, spec: ClassifierSpec) -> "ClassifierSettings":
        if (self.frozen or 0) > spec.stages:
            raise UsageError(f"--frozen must be at most {spec.stages}, the number of stages in {spec.name}.")
        own = {name: getattr(spec, name) for name in ("frozen", "epochs", "patience", "imgsz")} | {"lr": spec.recipe.lr}
        unset: dict[str, Any] = {name: value for name, value in own.items() if getattr(self, name) is None}
        return replace(self, model=spec.name, amp=self.amp and spec.recipe.mixed_precision, **unset)
