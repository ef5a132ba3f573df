"""`resnet18-modified` beside a plain loop that runs the whole network on every image in every epoch.

    python tests/speed/classifier.py [--data u45 --epochs 15 --imgsz 128]

Both are whole processes, on the same split, for a fixed number of epochs, with validation after each.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from measuring import measure

MODEL = "resnet18-modified"


def plain_loop(options):
    import cv2
    import numpy as np
    import torch

    from fishbench.classifier.folds import plan_folds
    from fishbench.classifier.metrics import classifier_scores
    from fishbench.classifier.settings import ClassifierSettings
    from fishbench_adapters.classifiers.models import find_classifier
    from fishbench_adapters.classifiers.networks import Classifier
    from fishbench_datasets.classes import read_classes
    from fishbench_datasets.images import load_rgb
    from fishbench_datasets.locating import locate

    spec = find_classifier(MODEL)
    [fold] = plan_folds(read_classes(locate(options.data)), None, spec, ClassifierSettings().completed_for(spec))
    torch.manual_seed(0)
    model = Classifier(spec, [0, 1], options.imgsz, spec.frozen, pretrained=True)
    optimizer = torch.optim.Adam(model.trained.parameters(), spec.recipe.lr)

    def load(view):
        pixels = cv2.resize(load_rgb(view.example.sample.path), (options.imgsz, options.imgsz))
        return pixels[:: -1 if view.flip & 2 else 1, :: -1 if view.flip & 1 else 1]

    def forward(views):
        logits = model.trained(model.frozen(torch.from_numpy(np.stack([load(view) for view in views]))))
        return logits, torch.tensor([view.example.label for view in views])

    best = (np.inf, None)
    for _ in range(options.epochs):
        model.trained.train()
        for rows in torch.randperm(len(fold.train)).split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(*forward([fold.train[row] for row in rows])).backward()
            optimizer.step()
        model.trained.eval()
        with torch.no_grad():
            logits, labels = forward(fold.val)
            loss = torch.nn.functional.cross_entropy(logits, labels, 1 / labels.bincount()).item()
        if loss < best[0]:
            best = loss, {name: tensor.clone() for name, tensor in model.trained.state_dict().items()}
    model.trained.load_state_dict(best[1])
    with torch.no_grad():
        chances = forward(fold.test)[0].softmax(1).tolist()
    answers = [vars(view.example) | {"probabilities": row} for view, row in zip(fold.test, chances, strict=True)]
    print(json.dumps(classifier_scores(answers, 1, None)[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"data": "u45", "epochs": 15, "imgsz": 128}.items():
        parser.add_argument(f"--{name}", default=default, type=type(default))
    parser.add_argument("--plain", action="store_true", help="be the plain side")
    options = parser.parse_args()
    if options.plain:
        return plain_loop(options)
    flags = [f"--{name}={getattr(options, name)}" for name in ("data", "epochs", "imgsz")]
    with tempfile.TemporaryDirectory() as scratch:
        ours = ["-m", "fishbench", "classify", "train", f"--model={MODEL}", "--patience=1000", "--device=cpu", "--json"]
        seconds = []
        for side, words in (("plain", [__file__, "--plain"]), ("fishbench", [*ours, f"--results={scratch}"])):
            measured = measure([sys.executable, *words, *flags], Path(scratch, "log"))
            scores = json.loads(measured.output)
            figures = f"balanced accuracy {scores['balanced_accuracy']:.3f}  AUC {scores['auc']:.3f}"
            print(f"{side:10}{measured.seconds:7.1f} s {measured.peak_mb:6.0f} MB  {figures}", flush=True)
            seconds.append(measured.seconds)
    print(f"Speed ratio: {seconds[0] / seconds[1]:.2f}x")


if __name__ == "__main__":
    main()
