"""A scene-text loader with DeepSolo's signature and arithmetic. It needs no detectron2, so it runs on any Python."""

import collections
import os

import numpy as np

from lightcoco._serve.records.detection import xywh_mode


class Metadata(dict):
    set = dict.update


class PathManager:
    get_local_path = os.fspath


class MetadataCatalog:
    get = collections.defaultdict(Metadata).__getitem__


def curve(controls, u):
    weights = [(1 - u) ** 3, 3 * u * (1 - u) ** 2, 3 * u**2 * (1 - u), u**3]
    terms = [weight[:, None] * point for weight, point in zip(weights, controls)]
    return terms[0] + terms[1] + terms[2] + terms[3]


def instance(word, points):
    top, bottom = np.reshape(word["bezier_pts"], (2, 4, 2))
    upper, lower = curve(top, np.linspace(0, 1, points)), curve(bottom, np.linspace(0, 1, points))[::-1]
    return {
        "iscrowd": word["iscrowd"],
        "category_id": 0,
        "bbox": word["bbox"],
        "bbox_mode": xywh_mode(),
        "beziers": (top + bottom[::-1]) / 2,
        "boundary": np.stack([upper, lower], axis=1).reshape(-1, 2),
        "polyline": (upper + lower) / 2,
        "text": word["rec"],
    }


def load_text_json(
    json_file, image_root, dataset_name=None, extra_annotation_keys=None, voc_size_cfg=37, num_pts_cfg=25
):
    from pycocotools.coco import COCO

    coco, records = COCO(json_file), []
    MetadataCatalog.get(dataset_name).set(thing_classes=["thing"], thing_dataset_id_to_contiguous_id={1: 0})
    for id, image in sorted(coco.imgs.items()):
        words = [instance(word, num_pts_cfg) for word in coco.imgToAnns[id] if set(word["rec"]) != {voc_size_cfg}]
        frame = {"file_name": os.path.join(image_root, image["file_name"]), "height": image["height"]}
        records += [{**frame, "width": image["width"], "image_id": id, "annotations": words}] * bool(words)
    return records
