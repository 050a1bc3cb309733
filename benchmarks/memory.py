"""A job of several ranks that reads a store with LightCocoDataset, beside the other ways to hold the same records.

    python benchmarks/memory.py train_96voc.json --ranks 4 --workers 2
    python benchmarks/memory.py --format deepsolo --text-loader DeepSolo/adet/data/datasets/text.py
    python benchmarks/memory.py --workload odvg --workers 0

If a list in each rank passes --limit, one rank is measured in its place.
"""

from __future__ import annotations

from functools import partial
from importlib.util import find_spec

import harness
from harness import Bench
from processes import Ranks, call

ROWS = {
    "pycocotools": "pycocotools in each rank",
    "list": "A list in each rank",
    "alone": "A list in one rank alone",
    "shared-list": "One pickled list in shared memory",
    "datasets": "Hugging Face datasets",
    "first": "lightcoco, converting first",
    "later": "lightcoco",
}
COLUMNS = {
    "peak": "Peak PSS (MiB)",
    "steady": "Steady PSS (MiB)",
    "worker_uss": "Worker USS (MiB)",
    "descriptors": "Descriptors",
    "first_batch": "First batch (s)",
    "per_second": "Records/s",
}


def record_format(bench: Bench) -> str:
    return "lines" if bench.kind == "odvg" else bench.options.format


def measure(bench: Bench) -> None:
    format, file = record_format(bench), str(bench.file)
    has_datasets = format == "lines" and bench.wants("datasets") and find_spec("datasets")
    ranks = Ranks(
        bench.options,
        bench.facts(bench.file)["records"],
        file=file,
        format=format,
        text_loader=bench.options.text_loader and str(bench.options.text_loader),
        imports={"datasets": "Dataset"} if has_datasets else {},
    )
    if format == "detectron2":
        bench.measure("pycocotools", ranks.run, "pycocotools")
    bench.measure("list", ranks.run, "list")
    if not bench.wants("list") or "killed" in bench.runs["list"][-1]:
        bench.measure("alone", ranks.run, "list", ranks=1)
    if format != "lines":
        bench.measure("shared-list", ranks.run, "shared list")
    if has_datasets:
        call("contenders.py", "hugging_face", file)  # which converts it
        bench.measure("datasets", ranks.run, "datasets")
    bench.measure_starts("first", "later", partial(ranks.run, "store"))


def report(bench: Bench) -> None:
    format, figure = record_format(bench), bench.figure
    bench.show(bench.heading(*[f"`{format}`"] * (format != "lines")), COLUMNS)
    # The sampler pads an epoch to a multiple of the ranks, so one rank alone may serve fewer.
    bench.check_equal("annotations", set(ROWS) - {"alone"})
    bench.check_not_killed(["first", "later"])

    listed, copies = ("alone", bench.options.ranks) if bench.runs["alone"] else ("list", 1)
    if format != "detectron2":
        bench.check("list / later: peak", copies * bench.ratio(listed, "later", "peak"), least=30)
    if format == "deepsolo":
        bench.check("list / first: first batch", bench.ratio(listed, "first", "first_batch"), least=20)
        bench.check("list / later: first batch", bench.ratio(listed, "later", "first_batch"), least=200)
    if format != "lines":
        bench.check("later: peak (MiB)", figure("later", "peak"), most=200)
        bench.check("later: a rank's heap (MiB)", figure("later", "rank_heap"), most=10)
        bench.check("later: a worker's heap (MiB)", figure("later", "worker_heap"), most=10)
        bench.check("later / list: records/s", bench.ratio("later", "list", "per_second"), least=1)


if __name__ == "__main__":
    parser = harness.parser(__doc__, ROWS, "syntext")
    parser.add_argument("--format", choices=("detectron2", "deepsolo"), default="detectron2")
    parser.add_argument("--text-loader", type=harness.absolute, metavar="TEXT_PY", help="DeepSolo's own loader")
    Ranks.add_options(parser)
    harness.main(ROWS, parser.parse_args(), measure, report)
