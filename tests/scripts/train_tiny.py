"""An ordinary detectron2 training script. It knows nothing of lightcoco, unless its run is named "line"."""

import json
import sys
from pathlib import Path

if sys.argv[2] == "line":
    import lightcoco  # before detectron2, and the class is first asked for inside the catalog

import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, build_detection_test_loader, build_detection_train_loader
from detectron2.data.datasets import register_coco_instances
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage

FOLDER = Path(sys.argv[1])
if sys.argv[2] == "line":
    DatasetCatalog.register("scenes", lambda: lightcoco.LightCocoDataset(FOLDER / "scenes.json", FOLDER))
else:
    register_coco_instances("scenes", {}, str(FOLDER / "scenes.json"), str(FOLDER))


def tiny_config():
    cfg = get_cfg()
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = ("scenes",)
    cfg.SOLVER.IMS_PER_BATCH, cfg.DATALOADER.NUM_WORKERS = 4, 0
    cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST = (48, 56), 48
    model = cfg.MODEL
    model.DEVICE, model.PIXEL_STD, model.BACKBONE.FREEZE_AT = "cpu", [60.0] * 3, 0
    model.RESNETS.DEPTH, model.RESNETS.RES2_OUT_CHANNELS, model.RESNETS.OUT_FEATURES = 18, 64, ["res2"]
    model.RPN.IN_FEATURES = model.ROI_HEADS.IN_FEATURES = ["res2"]
    model.ANCHOR_GENERATOR.SIZES = [[20]]
    model.RPN.POST_NMS_TOPK_TRAIN = model.RPN.POST_NMS_TOPK_TEST = 60
    model.ROI_HEADS.NAME, model.ROI_HEADS.NUM_CLASSES, model.ROI_HEADS.SCORE_THRESH_TEST = "StandardROIHeads", 3, 0.0
    head = model.ROI_BOX_HEAD
    head.NAME, head.NUM_FC, head.FC_DIM, head.POOLER_RESOLUTION = "FastRCNNConvFCHead", 1, 16, 3
    return cfg


def train(rank, rendezvous):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
    comm._LOCAL_PROCESS_GROUP = torch.distributed.group.WORLD
    seed_all_rng(rank + 1)
    cfg = tiny_config()
    model = torch.nn.parallel.DistributedDataParallel(build_model(cfg))
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.001), []
    with EventStorage():
        for _, batch in zip(range(4), build_detection_train_loader(cfg)):
            loss = sum(model(batch).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    evaluator = COCOEvaluator("scenes")
    scores = inference_on_dataset(model.module, build_detection_test_loader(cfg, "scenes"), evaluator)
    kinds = [type(DatasetCatalog.get("scenes")).__name__, "dict" if type(evaluator._coco_api.anns) is dict else "lazy"]
    (FOLDER / f"rank{rank}.json").write_text(json.dumps({"losses": losses, "scores": scores, "kinds": kinds}))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (FOLDER / sys.argv[2],), nprocs=2)
