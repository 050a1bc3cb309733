"""A Lightning training whose hyperparameters, and so its checkpoint, hold the dataset's own categories.

python lightning_script.py STEPS [CHECKPOINT]
"""

from __future__ import annotations

import sys
from typing import Any

import lightning
import torch
from pycocotools.cocoeval import COCOeval
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import CocoDetection


class Pictures(CocoDetection):
    def __init__(self, split: str) -> None:
        transform = transforms.Compose([transforms.Resize((48, 64)), transforms.ToTensor()])
        super().__init__(f"datasets/coco/{split}", f"datasets/coco/annotations/instances_{split}.json", transform)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, list[dict[str, Any]], int]:
        return (*super().__getitem__(index), self.ids[index])


class Detector(lightning.LightningModule):
    """Predicts one box for each picture."""

    def __init__(self, categories: list[dict[str, Any]], categories_by_id: dict[int, dict[str, Any]]) -> None:
        super().__init__()
        self.save_hyperparameters()
        layers = torch.nn.Conv2d(3, 4, 8, 8), torch.nn.Flatten(), torch.nn.Linear(4 * 6 * 8, 4 + len(categories))
        self.layers = torch.nn.Sequential(*layers)
        self.detections: list[dict[str, Any]] = []

    def forward(self, picture: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        output = self.layers(picture[None])[0]
        return output[:4].sigmoid() * 400, output[4:]

    def training_step(self, batch: list[Any]) -> torch.Tensor:
        loss = torch.zeros(())
        for picture, objects, _ in batch:
            box, logits = self(picture)
            loss = loss + logits.square().mean()
            for annotation in objects:
                label = self.hparams.categories.index(self.hparams.categories_by_id[annotation["category_id"]])
                loss = loss + functional.l1_loss(box, torch.tensor(annotation["bbox"])) - logits.log_softmax(0)[label]
        return loss

    def validation_step(self, batch: list[Any]) -> None:
        for picture, _, image_id in batch:
            box, logits = self(picture)
            score, label = logits.softmax(0).max(0)
            category = self.hparams.categories[label.item()]["id"]
            self.detections.append(
                {"image_id": image_id, "category_id": category, "bbox": box.tolist(), "score": score.item()}
            )

    def on_validation_epoch_end(self) -> None:
        truth = self.trainer.val_dataloaders.dataset.coco
        evaluation = COCOeval(truth, truth.loadRes(self.detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        self.detections = []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=1e-5, momentum=0.9)


def main(steps: str, checkpoint: str | None = None) -> None:
    lightning.seed_everything(1, workers=True)
    train, val = Pictures("train2017"), Pictures("val2017")
    model = Detector(train.coco.dataset["categories"], train.coco.cats)
    if checkpoint:
        saved = Detector.load_from_checkpoint(checkpoint)
        if saved.hparams != model.hparams:
            raise SystemExit(f"{checkpoint} holds other categories than the dataset")
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_steps=int(steps),
        num_sanity_val_steps=0,
        enable_progress_bar=False,
        logger=lightning.pytorch.loggers.CSVLogger("out"),
        callbacks=[lightning.pytorch.callbacks.ModelCheckpoint("out", save_last=True)],
    )
    options = {"batch_size": 2, "num_workers": 1, "collate_fn": list}
    trainer.fit(model, DataLoader(train, shuffle=True, **options), DataLoader(val, **options), ckpt_path=checkpoint)


if __name__ == "__main__":
    main(*sys.argv[1:])
