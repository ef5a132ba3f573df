"""mmengine's runner on mmdet's bundled config, scaled to the job's size and length, and mmdet's test pipeline."""

import json
from importlib.resources import files
from pathlib import Path

import torch

import fishbench_adapters.mmdet_library  # noqa: F401 - lets mmdet import with no compiled mmcv

# isort: split
from mmcv.transforms import Compose
from mmdet.apis import init_detector
from mmengine import Config
from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner

_CONFIG_SIZE = 640


class Detector:
    def __init__(self, job):
        self.job, self.weights, self.model = job, job.weights, None
        config = self.config = Config.fromfile(str(files("mmdet") / ".mim" / "configs" / job.variant))
        model = config.model
        model.bbox_head.num_classes = 1
        model.backbone.pop("init_cfg", None)
        model.test_cfg.update(score_thr=job.floor, nms={"type": "nms", "iou_threshold": 0.7})
        for part in (model.backbone, model.neck, model.bbox_head):
            part.norm_cfg.type = "BN"
        for step in (*config.train_pipeline, *config.train_pipeline_stage2, *config.test_pipeline):
            for key in {"img_scale", "scale", "crop_size", "size"} & step.keys():
                step[key] = tuple(side * job.imgsz // _CONFIG_SIZE for side in step[key])
            if step["type"] == "RandomCrop":
                step["allow_negative_crop"] = True  # or it would drop the fish-free images

    def train(self):
        job, config = self.job, self.config
        for split, pipeline in (("train", config.train_pipeline), ("val", config.test_pipeline)):
            loader = config[f"{split}_dataloader"]
            loader.update(batch_size=job.batch, num_workers=min(job.cores, 10))
            loader.dataset.update(data_root=job.data, ann_file=f"{split}.json", data_prefix={"img": f"images/{split}"})
            loader.dataset.update(pipeline=pipeline, metainfo={"classes": ("fish",)}, filter_cfg=None)
        config.val_evaluator.update(ann_file=f"{job.data}/val.json", proposal_nums=(100, 300, 1000))
        config.update(test_dataloader=None, test_evaluator=None, test_cfg=None)
        config.update(work_dir=job.folder, load_from=job.weights, randomness={"seed": 0})
        config.train_cfg.update(max_epochs=job.epochs, val_interval=1, dynamic_intervals=None)
        config.optim_wrapper.optimizer.lr = job.lr
        if job.device != "cpu":
            config.optim_wrapper.type = "AmpOptimWrapper"
        steps = job.epochs * len(json.loads(Path(job.data, "train.json").read_text())["images"]) // job.batch
        warmup, decay = config.param_scheduler
        warmup.end = max(min(warmup.end, steps // 3), 2)
        decay.update(begin=job.epochs // 2, end=job.epochs, T_max=job.epochs - job.epochs // 2, eta_min=job.lr / 20)
        average, switch = config.custom_hooks
        average.gamma = max(steps // 10, 1)  # its 2,000 steps are meant for 300 epochs of COCO
        switch.update(switch_epoch=job.epochs - job.epochs // 3, switch_pipeline=config.train_pipeline_stage2)
        config.default_hooks.checkpoint.update(interval=1, max_keep_ckpts=1, save_best="coco/bbox_mAP_50")
        Runner.from_cfg(config).train()
        saved = [*Path(job.folder).glob("best_*.pth"), *Path(job.folder).glob("epoch_*.pth")]
        self.weights = str(saved[0])

    @torch.no_grad()
    def predict(self, source):
        self.model = self.model or init_detector(self.config, self.weights, palette="random", device=self.job.device)
        steps = [step for step in self.config.test_pipeline if not step["type"].startswith("Load")]
        pipeline = Compose([{"type": "mmdet.LoadImageFromNDArray"}, *steps])
        for batch in self.job.batches(source):
            inputs = pseudo_collate([pipeline({"img": pixels, "img_id": 0}) for _, pixels in batch])
            with torch.autocast("cuda", enabled=self.job.device != "cpu"):
                results = self.model.test_step(inputs)
            for (name, _), result in zip(batch, results, strict=True):
                yield name, result.pred_instances.bboxes, result.pred_instances.scores
