"""A plain torchvision loop: images cached in RAM, flips, AdamW, and the best epoch by pycocotools."""

import copy
import random
from unittest.mock import patch

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.io import decode_image
from torchvision.models import get_model, mobilenet_v3_large
from torchvision.ops import box_convert


class Detector:
    def __init__(self, job):
        self.job = job
        torch.manual_seed(0)
        random.seed(0)
        state = torch.load(job.weights)
        if job.model.startswith("ssd"):
            limits = {"score_thresh": job.floor, "nms_thresh": 0.7, "detections_per_img": 300}
            self.model = _ssdlite(limits)
            self.model.transform.fixed_size = (job.imgsz, job.imgsz)
        else:
            options = {"box_score_thresh": job.floor, "box_nms_thresh": 0.7, "box_detections_per_img": 300}
            options |= {"min_size": job.imgsz, "max_size": job.imgsz}
            self.model = get_model(job.variant, weights=None, weights_backbone=None, num_classes=2, **options)
        self.model.load_state_dict(state)
        self.model.to(job.device)
        self.autocast = torch.autocast("cuda", enabled=job.device != "cpu")

    def train(self):
        job, model = self.job, self.model
        train, val = COCO(f"{job.data}/train.json"), COCO(f"{job.data}/val.json")
        examples = [
            (decode_image(f"{job.data}/images/train/{image['file_name']}", "RGB"), train.imgToAnns[number])
            for number, image in train.imgs.items()
        ]
        loader = torch.utils.data.DataLoader(examples, job.batch, shuffle=True, drop_last=True, collate_fn=list)
        optimizer, steps = torch.optim.AdamW(model.parameters(), job.lr), job.epochs * len(loader)
        warmup = min(3 * len(loader), steps / 3)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda at: min((at + 1) / warmup, 1) * (1 - at / steps))
        scaler, best = torch.amp.GradScaler(enabled=job.device != "cpu"), -1
        for _ in range(job.epochs):
            model.train()
            for batch in loader:
                images, targets = zip(*(self._flipped_at_random(*each) for each in batch), strict=True)
                with self.autocast:
                    loss = sum(model(list(images), list(targets)).values())
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                schedule.step()
            if (score := self._map(val)) > best:
                best, chosen = score, copy.deepcopy(model.state_dict())
        model.load_state_dict(chosen)
        torch.save(chosen, f"{job.folder}/model.pth")

    def _flipped_at_random(self, pixels, annotations):
        boxes = box_convert(torch.tensor([each["bbox"] for each in annotations]).view(-1, 4), "xywh", "xyxy")
        if random.random() < 0.5:
            pixels, boxes[:, [0, 2]] = pixels.flip(2), pixels.shape[2] - boxes[:, [2, 0]]
        target = {"boxes": boxes, "labels": torch.ones(len(boxes), dtype=torch.long)}
        return pixels.to(self.job.device) / 255, {key: each.to(self.job.device) for key, each in target.items()}

    def _map(self, truth):
        numbers = {image["file_name"]: number for number, image in truth.imgs.items()}
        rows = [
            {"image_id": numbers[name], "category_id": 1, "bbox": box, "score": score}
            for name, boxes, scores in self.predict(f"{self.job.data}/images/val")
            for box, score in zip(box_convert(boxes, "xyxy", "xywh").tolist(), scores.tolist(), strict=True)
        ]
        if not rows:
            return 0
        evaluator = COCOeval(truth, truth.loadRes(rows), "bbox")
        evaluator.params.areaRng, evaluator.params.maxDets = [[0, 1e10]], [300]
        evaluator.evaluate()
        evaluator.accumulate()
        return evaluator.eval["precision"].mean()

    @torch.no_grad()
    def predict(self, source):
        self.model.eval()
        for batch in self.job.batches(source):
            images = [torch.from_numpy(each).to(self.job.device).permute(2, 0, 1).flip(0) / 255 for _, each in batch]
            with self.autocast:
                results = self.model(images)
            for (name, _), result in zip(batch, results, strict=True):
                yield name, result["boxes"], result["scores"]


def _ssdlite(limits):
    """With the full tail that ImageNet weights have. torchvision builds that only when it downloads them."""

    def untrained(weights, progress, norm_layer, reduced_tail, **rest):
        return mobilenet_v3_large(norm_layer=norm_layer)

    with patch("torchvision.models.detection.ssdlite.mobilenet_v3_large", untrained):
        return get_model("ssdlite320_mobilenet_v3_large", weights=None, weights_backbone=None, num_classes=2, **limits)
