"""The stock side of the training benchmark: ultralytics' trainer and predictor, with every core and its RAM cache."""

import json
import os
import sys
from pathlib import Path


def main(name, folder, epochs, imgsz, device):
    folder, cores = Path(folder), len(os.sched_getaffinity(0))
    os.environ.update(OMP_NUM_THREADS=str(cores), YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(folder))
    import torch
    from pycocotools import mask as coco_mask
    from ultralytics import RTDETR, YOLO

    model = (RTDETR if name.startswith("rtdetr") else YOLO)(f"{name}.yaml")
    for event in ("on_train_start", "on_predict_start"):  # on a CPU it leaves one core idle
        model.add_callback(event, lambda _: torch.set_num_threads(cores))
    common = {"imgsz": int(imgsz), "device": device, "batch": 16, "project": str(folder)}
    model.train(
        data=str(folder / "data.yaml"), epochs=int(epochs), pretrained=False, cache="ram", plots=False, **common
    )

    for source in (folder / "predict").iterdir():
        rows = []
        masks = name.endswith("-seg") and source.name == "test"
        for result in model.predict(str(source), conf=0.001, stream=True, verbose=False, retina_masks=masks, **common):
            for index, (x0, y0, x1, y1, score, label) in enumerate(result.boxes.data.tolist()):
                row = {"file_name": Path(result.path).name, "bbox": [x0, y0, x1 - x0, y1 - y0], "score": score}
                if masks:
                    rle = coco_mask.encode(result.masks.data[index].byte().cpu().numpy().copy("F"))
                    row["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}
                rows.append(row | {"category_id": int(label)})
        (folder / f"{source.name}.json").write_text(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
