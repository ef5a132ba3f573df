"""`bench run`: train a detector and score it."""

from dataclasses import asdict, replace
from typing import Any

from fishbench.runs.detection_job import DetectionJob, DetectorWorker
from fishbench.runs.folder import Record, RunFolder
from fishbench.runs.inputs import Reader, gather_inputs
from fishbench.runs.rescoring import tags_stamp
from fishbench.runs.settings import Settings
from fishbench.runs.weights import resolve_weights
from fishbench_adapters.models import find_model
from fishbench_datasets.types import fingerprint

RECIPE_VERSION = 1  # raise it whenever a change to the engine alters what training produces

_DETERMINING = (
    "model",
    "ood",
    "ood_pick",
    "update",
    "epochs",
    "patience",
    "imgsz",
    "batch",
    "lr",
    "seed",
    "nms_iou",
    "amp",
)


def run(model: str, **options: Any) -> dict[str, Any]:
    """Train `model`, score it, and return its leaderboard row. The options are the fields of `Settings`.

    A finished run is returned from its folder, and an interrupted one is resumed.
    """
    return prepare(Reader(), model, **options).finish()


def prepare(reader: Reader, model: str, **options: Any) -> DetectionJob:
    requested = Settings(model=model, **options)
    spec = find_model(model)
    settings = requested.completed_for(spec)
    if settings.is_touch_up:  # it goes on as training ended, on whole frames
        spec = replace(spec, recipe=replace(spec.recipe, mosaic=0.0))
    weights = resolve_weights(settings, spec)
    inputs = gather_inputs(settings, masks=spec.masks, training=True, reader=reader, seen=weights.trained_on())

    data = inputs.describe()
    fixed = {name: getattr(settings, name) for name in _DETERMINING} | {"max_det": settings.max_det or inputs.cap()}
    trunk = prepare(reader, model, **options | {"ood": 0}) if settings.branch else None
    if trunk:
        fixed["branch"] = True
    recipe = {"version": RECIPE_VERSION} | asdict(spec.recipe) | {"hsv": list(spec.recipe.hsv)}
    if settings.is_touch_up:
        recipe["touch_up"] = dict(zip(("epochs", "lr"), settings.epochs_and_lr(), strict=True))
    elif settings.update == "all" and settings.frozen_epochs():
        recipe["frozen_epochs"] = settings.frozen_epochs()
    ood_images = {"train": fingerprint(inputs.ood_train()), "val": fingerprint(inputs.ood_val)}
    if inputs.pools:
        ood_images |= {"pool": fingerprint(inputs.pool()), "always": fingerprint(inputs.always)}
    identity = {
        "settings": fixed,
        "recipe": recipe,
        "weights": weights.source,
        "data": [data["classes"], data["fingerprints"]["train"], data["fingerprints"]["val"]],
        "ood": ood_images,
    }
    unusual = [word for word in (settings.ood_pick, settings.update) if word not in ("random", "all")]
    unusual += ["branch"] * settings.branch
    words = [spec.name, data["name"], f"ood{settings.ood:g}", *unusual, f"s{settings.seed}"]
    folder = RunFolder.named(settings.results, words, identity)
    record: Record = {
        "settings": fixed | {"threshold": settings.threshold},
        "recipe": recipe,
        "masks": spec.masks,
        "weights": weights.describe(),
        "data": data,
        "ood": {
            "added": {name: len(samples) for name, samples in inputs.added.items()},
            "fingerprints": ood_images,
            "tags": tags_stamp(inputs.tagged),
        },
    }

    if trunk:
        record["trunk"] = trunk.folder.path.name

    def make_worker() -> DetectorWorker:
        from fishbench.runs.training_worker import TrainingWorker  # torch takes seconds to import

        return TrainingWorker(settings, spec, inputs, folder, weights, trunk.folder if trunk else None)

    return DetectionJob(folder, record, make_worker, inputs, trunk)
