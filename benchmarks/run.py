"""A job of several ranks whose own code builds its dataset: in plain Python, under `lightcoco run`, and with `share`.

    python benchmarks/run.py --quick                           # the README's table
    python benchmarks/run.py --dataset Indexed --scale 0.5
    python benchmarks/run.py --dataset Words --workload syntext

At full size, four plain ranks need about 15 GB.
"""

from __future__ import annotations

from functools import partial

import harness
from harness import Bench
from processes import RUN, Ranks

ROWS = {
    "plain": "Plain Python",
    "first": "`lightcoco run`, first start",
    "later": "`lightcoco run`, later starts",
    "run-memory": "`run --memory` of one load",
    "run-share": "`run --share`",
    "alone": "Plain Python, one rank",
    "shared-list": "One pickled list in shared memory",
    "share": "`share`, building",
    "built": "`share`, with `cache=True` and built",
}
README_ROWS = ["plain", "first", "later"]
README_COLUMNS = {"peak": "Peak PSS (MiB)", "steady": "Steady PSS (MiB)", "first_batch": "First batch (s)"}
COLUMNS = {**README_COLUMNS, "rank_heap": "Heap of a rank (MiB)", "per_second": "Records/s"}


def measure(bench: Bench) -> None:
    dataset, facts = bench.options.dataset, bench.facts(bench.file)
    imports = {"mmdet.datasets": "CocoDataset"} if dataset == "mmdet" else {}
    ranks = Ranks(bench.options, **facts, file=str(bench.file), dataset=dataset, imports=imports)
    if bench.wants("alone", "run-memory"):
        bench.record("alone", ranks.run("own", ranks=1))
    bench.measure("plain", ranks.run, "own")
    bench.measure_starts("first", "later", partial(ranks.run, "own", RUN))
    bench.forget()
    load = bench.figure("alone", "peak")
    if load > 0:
        bench.measure("run-memory", ranks.run, "own", [*RUN, "--memory", f"{load:.0f}MiB"])
    if dataset != "mmdet":  # whose own classes are built once in any case
        bench.forget()
        bench.measure("run-share", ranks.run, "own", [*RUN, "--share", f"builders:{dataset}"])
        bench.measure("shared-list", ranks.run, "shared list")
        bench.measure_starts("share", "built", partial(ranks.run, "share", imports={"lightcoco": "share"}))


def report(bench: Bench) -> None:
    dataset, ratio = bench.options.dataset, bench.ratio
    if dataset == "Boxes":
        bench.show("", README_COLUMNS, README_ROWS)
    bench.show(bench.heading(f"`{dataset}`"), COLUMNS)
    # The sampler pads an epoch to a multiple of the ranks, so one rank alone may serve fewer.
    bench.check_equal("annotations", set(ROWS) - {"alone"})
    bench.check_not_killed(set(ROWS) - {"plain", "alone", "shared-list"})

    for row in ("first", "later") if dataset in ("Boxes", "mmdet") else ():  # these are served
        bench.check(f"{row} / plain: peak", ratio(row, "plain", "peak"), most=0.25)
        bench.check(f"{row} / plain: first batch", ratio(row, "plain", "first_batch"), most=1)
    if dataset == "Indexed":
        bench.check("later / plain: first batch", ratio("later", "plain", "first_batch"), most=1)
        bench.check("later / plain: peak", ratio("later", "plain", "peak"), most=0.45)
    load = bench.figure("alone", "peak")
    bench.check("first: a rank's heap / one load", bench.figure("first", "rank_heap") / load, most=0.1)
    bench.check("run-memory: peak / one load", bench.figure("run-memory", "peak") / load, most=1.3)
    for row in ["first"] if dataset == "mmdet" else ["run-share", "share"]:
        bench.check(f"{row}: the building rank's heap / one load", bench.figure(row, "builder_heap") / load, most=0.03)
        bench.check(f"{row}: another rank's heap (MiB)", bench.figure(row, "others_heap"), most=10)
    bench.check("share: peak / one load", bench.figure("share", "peak") / load, most=1.25)
    bench.check("share: a worker's heap (MiB)", bench.figure("share", "worker_heap"), most=10)
    bench.check("share / alone: first batch", ratio("share", "alone", "first_batch"), most=1.5)
    bench.check("built / alone: first batch", ratio("built", "alone", "first_batch"), most=0.01)
    bench.check("built / shared-list: records/s", ratio("built", "shared-list", "per_second"), least=0.9)


if __name__ == "__main__":
    parser = harness.parser(__doc__, ROWS, "coco")
    parser.add_argument("--quick", dest="only", action="store_const", const=README_ROWS, help="only the first 3 rows")
    parser.add_argument(
        "--dataset",
        choices=["Boxes", "Indexed", "Words", "mmdet"],
        default="Boxes",
        help="a class of inside/builders.py, or mmdet's CocoDataset (default: Boxes, which is like YOLOX's)",
    )
    Ranks.add_options(parser)
    harness.main(ROWS, parser.parse_args(), measure, report)
