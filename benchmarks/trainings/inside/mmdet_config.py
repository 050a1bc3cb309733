"""A tiny RetinaNet on mmdet's own COCO settings."""

_base_ = ["mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"]

model = {
    "backbone": {"base_channels": 8, "frozen_stages": -1, "norm_eval": False, "init_cfg": None},
    "neck": {"in_channels": [8, 16, 32, 64], "out_channels": 16},
    "bbox_head": {"in_channels": 16, "feat_channels": 16, "stacked_convs": 1},
    "test_cfg": {"score_thr": 0.0, "nms_pre": 50, "max_per_img": 10},
}
common = {"data_root": "datasets/coco/", "metainfo": {"classes": [f"class {number}" for number in range(1, 81)]}}
pipeline = [
    {"type": "LoadImageFromFile"},
    {"type": "LoadAnnotations", "with_bbox": True, "with_mask": True},
    {"type": "Resize", "scale": (160, 120), "keep_ratio": True},
    {"type": "RandomFlip", "prob": 0.5},
    {"type": "PackDetInputs"},
]
train_dataloader = {"batch_size": 2, "num_workers": 1, "dataset": {**common, "pipeline": pipeline}}
val_dataloader = {"num_workers": 1, "dataset": {**common, "pipeline": [*pipeline[:3], pipeline[4]]}}
val_evaluator = {"ann_file": "datasets/coco/annotations/instances_val2017.json"}
train_cfg = {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": 4, "val_interval": 4}
default_hooks = {"checkpoint": {"by_epoch": False, "interval": 4}}
log_processor = {"by_epoch": False}
randomness = {"seed": 1}
work_dir = "out"
