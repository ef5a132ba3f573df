"""`bench export`: a run as ONNX and as its library's checkpoint, each checked against the run's detections."""

import json
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import box_iou

from fishbench.deploy.media import claimed
from fishbench.deploy.predicting import scored_classes
from fishbench.deploy.threshold import deployed_threshold, find_detector, measured_at
from fishbench.errors import BAD_INPUT, RunFailed, UsageError, require_extra
from fishbench.runs.rescoring import Stored, load_stored
from fishbench.runs.settings import Place, Settings
from fishbench.runs.worker import checkpoint_predictor
from fishbench.scoring.found import Found, Predictions
from fishbench.scoring.protocol import SCORE_FLOOR
from fishbench.training.frames import PADDING
from fishbench.training.hardware import prepare_hardware
from fishbench.training.predictor import STRIDE, Predictor
from fishbench.training.starting import from_checkpoint
from fishbench_adapters.adapter import Adapter, Detections, Limits
from fishbench_adapters.checkpoints import read_checkpoint
from fishbench_adapters.models import find_model
from fishbench_adapters.spec import ModelSpec

_IMAGES_PER_SOURCE, _BOXES_PER_IMAGE = 6, 5
# Half precision moves scores a little, and NMS may then keep the other of two overlapping boxes.
_TOLERANCES = {True: (0.9, 0.005, 0.95), False: (0.6, 0.05, 0.9)}  # by float32: IoU, score, share of detections


def export(
    run: Place,
    *,
    max_fpr: float | None = None,
    threshold: float | None = None,
    out: Place | None = None,
    results: Place = Settings.results,
) -> dict[str, Any]:
    """Write `model.onnx`, the native checkpoint and `model.json` into `out`, and return the last's content."""
    require_extra("onnx", "export")
    runtime = require_extra("onnxruntime", "export")
    runtime.disable_telemetry_events()
    folder, record = find_detector(run, results)
    threshold, how = deployed_threshold(folder, record, max_fpr, threshold)
    measured, settings = measured_at(threshold, folder, record), record["settings"]
    spec, imgsz, (classes, labels) = find_model(settings["model"]), settings["imgsz"], scored_classes(folder, record)
    names = [classes[label] if label >= 0 else f"unscored-{number}" for number, label in enumerate(labels)]
    limits = Limits(SCORE_FLOOR, settings["nms_iou"], settings["max_det"], spec.masks)
    hardware = prepare_hardware("cpu", mixed_precision=False)
    expected = _most_confident(load_stored(folder, record))
    target = claimed(Path(out).expanduser() if out else folder.results / "exports" / folder.path.name)

    with tempfile.TemporaryDirectory(dir=target, prefix=".") as scratch:
        native, usage = from_checkpoint(spec, read_checkpoint(folder.checkpoint), imgsz).save_native(
            Path(scratch), names
        )
        predictors = {native.name: checkpoint_predictor(native, spec, imgsz, hardware, limits)}
        predictor = checkpoint_predictor(folder.checkpoint, spec, imgsz, hardware, limits)
        is_exact = record["device"].startswith("cpu") and record["device"].endswith("float32")
        try:
            _write_onnx(predictor.adapter, limits, graph := Path(scratch, "model.onnx"))
            session = runtime.InferenceSession(graph, providers=["CPUExecutionProvider"])
            predictors[graph.name] = _detecting_through(session, predictor)
            checks = {
                name: _check(name, each, expected, labels, is_exact=is_exact) for name, each in predictors.items()
            }
        except (RunFailed, *BAD_INPUT):
            raise
        except Exception as error:  # the tracer and the runtime have no common base for their failures
            raise RunFailed(f"{spec.name} cannot be exported to ONNX: {str(error).strip().splitlines()[0]}") from error
        description = {
            "run": folder.path.name,
            "model": spec.name,
            "classes": names,
            "threshold": threshold,
            "threshold_is": how,
            "nms_iou": limits.nms_iou,
            "preprocessing": _preprocessing(spec, imgsz),
            "outputs": {name: _OUTPUTS[name] for name in _output_names(limits)},
            "native": {"file": native.name, "load": usage},
            "measured": measured,
            "checks": checks,
        }
        Path(scratch, "model.json").write_text(json.dumps(description, indent=1) + "\n")
        for file in list(Path(scratch).iterdir()):
            file.replace(target / file.name)
    return description | {"folder": str(target)}


_OUTPUTS = {
    "boxes": "(N, 4): left, top, right, bottom in input pixels, after NMS, best first",
    "scores": f"(N,): from {SCORE_FLOOR}; keep those at or above the threshold",
    "labels": "(N,): positions in classes",
    "mask_logits": "(N, h, w), spanning the input: the mask is where they are above 0, inside the box",
}


def _output_names(limits: Limits) -> list[str]:
    return list(_OUTPUTS)[: 4 if limits.masks else 3]


def _preprocessing(spec: ModelSpec, imgsz: int) -> dict[str, Any]:
    padding = {} if spec.stretch else {"pad_to_multiple_of": STRIDE, "pad_value": PADDING, "pad_sides": "both, evenly"}
    resize = "stretch to a square of imgsz" if spec.stretch else "longer side to imgsz, keeping the shape"
    tensor = "images: (1, 3, height, width) float32, RGB, divided by 255"
    return {"input": tensor, "imgsz": imgsz, "resize": resize, "interpolation": "bilinear", **padding}


class _Graph(nn.Module):
    def __init__(self, adapter: Adapter, limits: Limits) -> None:
        super().__init__()
        self.network, self.adapter, self.limits = adapter.network, adapter, limits

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        [found] = self.adapter.detect(images, self.limits)
        return found.boxes_xyxy, found.scores, found.labels, *([] if found.mask_logits is None else [found.mask_logits])


def _write_onnx(adapter: Adapter, limits: Limits, file: Path) -> None:
    """A trace of the adapter's own `detect`. Whatever the tracer warns of, the check that follows would catch."""
    names = _output_names(limits)
    axes = {name: {0: "detections"} for name in names} | (
        {} if adapter.spec.stretch else {"images": {2: "height", 3: "width"}}
    )
    example = torch.rand(1, 3, adapter.imgsz, adapter.imgsz, generator=torch.Generator().manual_seed(0))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Graph(adapter, limits).eval(),
            (example,),
            file,
            input_names=["images"],
            output_names=names,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def _detecting_through(session: Any, predictor: Predictor) -> Predictor:
    def detect(images: Tensor, limits: Limits) -> list[Detections]:
        outputs = (session.run(None, {"images": image[None].contiguous().numpy()}) for image in images)
        return [Detections(*map(torch.from_numpy, each)) for each in outputs]

    predictor.adapter.detect = detect  # type: ignore[method-assign]
    return Predictor(predictor.adapter, predictor.frames, predictor.hardware, predictor.limits)


def _most_confident(stored: Stored) -> Predictions:
    """From every source, so that images of several shapes are checked."""
    chosen: list[Any] = []
    for each in filter(None, [stored.labelled, *stored.sources.values()]):
        pairs = sorted(zip(each.samples, each.found, strict=True), key=lambda pair: -pair[1].scores.max(initial=0))
        chosen += [pair for pair in pairs[:_IMAGES_PER_SOURCE] if Path(pair[0].path).is_file() and len(pair[1].scores)]
    if not chosen:
        raise UsageError("None of the run's images with a detection is on disk to check an export. Restore the data.")
    return Predictions(*zip(*chosen, strict=True))


def _check(
    name: str, predictor: Predictor, expected: Predictions, labels: np.ndarray, *, is_exact: bool
) -> dict[str, int]:
    least_iou, score_gap, least_share = _TOLERANCES[is_exact]
    verdicts: list[bool] = []
    for ours, theirs in zip(expected.found, predictor.predict(expected.samples), strict=True):
        theirs = replace(theirs, labels=labels[theirs.labels]).keeping(np.flatnonzero(labels[theirs.labels] >= 0))
        verdicts += [*_found_in(ours, theirs, least_iou, score_gap), *_found_in(theirs, ours, least_iou, score_gap)]
    if np.mean(verdicts) < least_share:
        raise RunFailed(
            f"{name} reproduces only {sum(verdicts)} of {len(verdicts)} detections, so nothing is exported."
        )
    return {"images": len(expected.samples), "detections": len(verdicts), "matched": sum(verdicts)}


def _found_in(some: Found, others: Found, least_iou: float, score_gap: float) -> Sequence[bool]:
    best = some.keeping(np.argsort(-some.scores, kind="stable")[:_BOXES_PER_IMAGE])
    overlaps = box_iou(torch.from_numpy(best.boxes_xyxy), torch.from_numpy(others.boxes_xyxy)).numpy()
    alike = (best.labels[:, None] == others.labels) & (abs(best.scores[:, None] - others.scores) <= score_gap)
    return ((overlaps >= least_iou) & alike).any(1).tolist()
