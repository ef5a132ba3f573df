"""Each family as its own library builds it, saves it and predicts with it."""

import copy
import re

import numpy as np
import torch
from torchvision.models import get_model

from fishbench_adapters.models import find_model

FAMILIES = ["yolov8n", "yolo11n", "yolov8n-seg", "rtdetr-l", "rtmdet-tiny", "ssd-mobilenet", "faster-rcnn-mobilenet"]
FLOOR, NMS_IOU, CAP = 0.001, 0.7, 300


def stock_model(name, classes):
    spec = find_model(name)
    torch.manual_seed(0)
    if name.startswith(("yolo", "rtdetr")):
        from fishbench_adapters.ultralytics_library import tasks

        kind = tasks.SegmentationModel if spec.masks else tasks.DetectionModel
        return (tasks.RTDETRDetectionModel if "rtdetr" in name else kind)(f"{name}.yaml", nc=classes, verbose=False)
    if name.startswith("rtmdet"):
        from fishbench_adapters.mmdet_library import build_detector

        return build_detector(spec.variant, classes)
    options = {"weights": None, "weights_backbone": None, "num_classes": classes + 1}
    if name.startswith("ssd"):
        limits = {"score_thresh": FLOOR, "nms_thresh": NMS_IOU, "detections_per_img": CAP}
        return get_model("ssdlite320_mobilenet_v3_large", **options, **limits)
    limits = {"box_score_thresh": FLOOR, "box_nms_thresh": NMS_IOU, "box_detections_per_img": CAP}
    return get_model(spec.variant, min_size=320, max_size=320, **options, **limits)


def save_as_published(name, model, file, names=None):
    if name.startswith(("yolo", "rtdetr")):
        from fishbench_adapters.ultralytics_library import DEFAULT_CFG

        model = copy.deepcopy(model).half()
        model.args, model.names = DEFAULT_CFG, dict(enumerate(names)) if names else model.names
        torch.save({"epoch": -1, "best_fitness": np.float64(0.5), "model": model, "train_args": {"imgsz": 64}}, file)
    elif name.startswith("rtmdet"):
        from mmengine.logging import MessageHub
        from mmengine.runner import save_checkpoint

        hub = MessageHub("published")
        hub.update_scalar("train/loss", 1.0)
        state = model.state_dict() | {"data_preprocessor.mean": model.data_preprocessor.mean}
        meta = {"dataset_meta": {"classes": tuple(names)}} if names else {}
        save_checkpoint({"meta": meta, "state_dict": state, "message_hub": hub.state_dict()}, str(file))
        if not names:  # as mmdet's publish_model.py rewrites it
            torch.save(torch.load(file, weights_only=False), file, _use_new_zipfile_serialization=False)
    elif name == "faster-rcnn-mobilenet":  # published under torchvision 0.9's names, with frozen BatchNorm
        state = {
            re.sub(r"(_blocks\.\d)\.0", r"\1", key).replace("head.conv.0.0", "head.conv"): tensor
            for key, tensor in model.state_dict().items()
            if not key.endswith("num_batches_tracked")
        }
        model.load_state_dict(dict(state))  # torchvision itself accepts this form
        torch.save(state, file)
    else:
        torch.save(model.state_dict(), file)
    return file


@torch.no_grad()
def stock_detections(name, model, images):
    """(boxes, scores, labels, masks) for each RGB image, from the library's own post-processing."""
    model.eval()
    size = images.shape[2:]
    if name.startswith("yolo"):
        from ultralytics.utils.nms import non_max_suppression
        from ultralytics.utils.ops import process_mask

        output = model(images)[0]
        output, protos = output if isinstance(output, tuple) else (output, None)
        found = non_max_suppression(output, FLOOR, NMS_IOU, max_det=CAP, nc=model.yaml["nc"], max_time_img=100)
        masks = [
            None if protos is None else process_mask(protos[index], rows[:, 6:], rows[:, :4], size, upsample=True)
            for index, rows in enumerate(found)
        ]
        return [(rows[:, :4], rows[:, 4], rows[:, 5].long(), mask) for rows, mask in zip(found, masks, strict=True)]
    if name.startswith("rtdetr"):
        from ultralytics.utils.ops import xywh2xyxy

        found = [rows[rows[:, 4] > FLOOR] for rows in model(images)[0]]
        return [(xywh2xyxy(rows[:, :4]) * size[0], rows[:, 4], rows[:, 5].long(), None) for rows in found]
    if name.startswith("rtmdet"):
        from mmdet.structures import DetDataSample

        model.bbox_head.test_cfg.nms.iou_threshold = NMS_IOU
        samples = [
            DetDataSample(metainfo={"img_shape": size, "ori_shape": size, "scale_factor": (1, 1)}) for _ in images
        ]
        results = model.test_step({"inputs": list(images.flip(1) * 255), "data_samples": samples})
        return [((found := each.pred_instances).bboxes, found.scores, found.labels, None) for each in results]
    return [(each["boxes"], each["scores"], each["labels"] - 1, None) for each in model(list(images))]


def load_exported(exported, folder):
    """The network, by the line that model.json gives."""
    import contextlib

    import torchvision

    import fishbench_adapters.ssd

    line = exported["native"]["load"]
    names = {"torch": torch, "torchvision": torchvision, "fishbench_adapters": fishbench_adapters}
    with contextlib.chdir(folder):
        if line.startswith("ultralytics"):
            import ultralytics

            loaded = eval(line, {"ultralytics": ultralytics})
            assert list(loaded.names.values()) == exported["classes"]
            return loaded.model
        if line.startswith("mmdet"):
            from mmengine.runner import load_checkpoint

            model = stock_model(exported["model"], len(exported["classes"]))
            meta = load_checkpoint(model, exported["native"]["file"], strict=True)["meta"]
            assert meta["dataset_meta"]["classes"] == exported["classes"]
            return model
        constructor, _, rest = line.partition(".load_state_dict")
        model = eval(constructor, names)
        eval(f"model.load_state_dict{rest}", names | {"model": model})
        return model
