"""Build other projects' own datasets and loaders, plainly and under `lightcoco run`, and compare heaps and batches.

    python benchmarks/trainings/data.py WORK --yolox PYTHON CHECKOUT --torchvision PYTHON

Only the stacks that are named run. README.md says what each needs.
"""

from __future__ import annotations

import argparse
import sys
from functools import partial

import inputs
import jobs
from jobs import INSIDE, Project, Result

NEEDS_CHECKOUT = {
    "torchvision": False,
    "yolox": True,
    "dfine": True,
    "detic": True,
    "mmdet": False,
    "ultralytics": False,
}


def worker_growth(result: Result) -> str:
    return ", ".join(f"{value:.1f}" for (growth,) in result.by_rank("worker growth") for value in growth)


def compare(options: argparse.Namespace, project: Project) -> tuple[list[str], list[str]]:
    if project.name == "ultralytics":
        ranks = 1  # so that one worker reads every image
        project.prepare(inputs.yolo, options.mosaic_images)
    else:
        ranks = 2
        project.prepare(inputs.lvis if project.name == "detic" else inputs.coco, options.images)
    script = [INSIDE / "loaders.py", project.name, project.checkout]
    plain = project.plain([*jobs.torchrun(ranks), *script])
    ours = project.under_lightcoco([*jobs.torchrun(ranks), *script])
    batches = plain.by_rank("batch")
    is_equal = len(batches) == ranks and ours.by_rank("batch") == batches
    print(f"{project.name}: compared {sum(map(len, batches))} batches")
    if worker_growth(plain):
        print(f"A worker's heap and private pages grew by (MiB): {worker_growth(plain)} → {worker_growth(ours)}")
    return [] if is_equal else ["THE BATCHES DIFFER"], jobs.costs(plain, ours, ours)


if __name__ == "__main__":
    parser = jobs.parser(__doc__, NEEDS_CHECKOUT)
    parser.add_argument(
        "--images", type=int, default=9_000, help="in each file (default: 9,000, which is 39 MB of JSON)"
    )
    parser.add_argument("--mosaic-images", type=int, default=20_000, help="for Ultralytics (default: 20,000)")
    options = parser.parse_args()
    sys.exit(not jobs.compare_all(NEEDS_CHECKOUT, options, partial(compare, options)))
