"""Memory and start-up time of a multi-rank job, for each way of holding its annotations.

    python benchmarks/memory.py train_96voc.json --ranks 4 --workers 2 --plot memory.png

Ranks start with torch.multiprocessing.spawn and gloo, and read one shuffled epoch. Memory is the PSS of all processes,
above a run whose records are empty. Times are counted after imports. Linux only.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Sequence

import psutil
from common import MIB, ROOT, Target, finish, machine, print_table, warm

import lightcoco
from lightcoco._store.reader import Store
from lightcoco._tools.watch.sampler import Sample, sample_tree

CONTENDERS = ("pycocotools", "pickled list", "shared list", "lightcoco, converting", "lightcoco")
ONE_RANK = "pickled list, one rank"


def byte_size(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*) ?([MG])(i?)B", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 6GiB or 500MB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** (2 if match[2] == "M" else 3))


def add_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--limit",
        type=byte_size,
        default=int(0.75 * psutil.virtual_memory().available),
        help="end a contender whose processes pass this PSS (default: three quarters of the available memory)",
    )


def run(
    settings: dict[str, Any], limit: int, launcher: Sequence[str] = (sys.executable,), cwd: Path | None = None
) -> dict[str, Any]:
    """Absolute figures of one contender, with sizes in MiB."""
    print(f"{settings['contender']}, ranks: {settings['ranks']}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        folder, peak, started = Path(name), 0, time.perf_counter()
        script = ROOT / "benchmarks" / settings.get("script", "ranks.py")
        # The folder is no argument, since `lightcoco run` knows a second start by its command.
        command, environment = [*launcher, str(script), json.dumps(settings)], {**os.environ, "RESULTS_FOLDER": name}
        with subprocess.Popen(command, cwd=cwd, env=environment) as job:
            try:
                while True:
                    done = len(list(folder.glob("rank*.json"))) == settings["ranks"]
                    sampling = time.process_time()
                    samples = sample_tree(job.pid)
                    peak = max(peak, sum(sample.pss for sample in samples))
                    if peak > limit:
                        return {"killed_after": time.perf_counter() - started, "peak": peak / MIB}
                    if done:
                        break
                    if job.poll() is not None:
                        raise SystemExit(f"{settings['contender']} ended with status {job.returncode}")
                    # Reading PSS walks page tables: keep that to a fifth of a core.
                    time.sleep(max(0.05, 4 * (time.process_time() - sampling)))
                (folder / "measured").touch()
                job.wait(120)
            finally:
                for sample in sample_tree(job.pid):
                    with suppress(psutil.NoSuchProcess):
                        psutil.Process(sample.pid).kill()
        ranks = [json.loads(path.read_text()) for path in folder.glob("rank*.json")]
    return {"peak": peak / MIB, **_steady(samples, ranks), **_timings(ranks)}


def _steady(samples: list[Sample], results: list[dict[str, Any]]) -> dict[str, Any]:
    peaks = {result["pid"]: result["peak_kib"] for result in results}
    ranks = sorted((sample for sample in samples if sample.pid in peaks), key=lambda sample: peaks[sample.pid])
    workers = [sample for sample in samples if sample.parent in {rank.pid for rank in ranks}] or ranks
    return {
        "steady": sum(sample.pss for sample in samples) / MIB,
        "rank_uss": max(sample.uss for sample in ranks) / MIB,
        "worker_uss": max(sample.uss for sample in workers) / MIB,
        "rank_anonymous": max(sample.anonymous for sample in ranks) / MIB,
        # Where only one rank has built, it is the one with the highest peak.
        "builder_anonymous": ranks[-1].anonymous / MIB,
        "others_anonymous": max(sample.anonymous for sample in ranks[:-1] or ranks) / MIB,
        "worker_anonymous": max(sample.private for sample in workers) / MIB,
        "descriptors": max(sample.descriptors for sample in ranks),
        "processes": [sample._asdict() for sample in samples],
    }


def _timings(ranks: list[dict[str, Any]]) -> dict[str, float]:
    return {
        "first_batch": max(rank["first_batch"] for rank in ranks),
        "per_second": sum(rank["records"] for rank in ranks) / max(rank["epoch"] for rank in ranks),
        "annotations": sum(rank["annotations"] for rank in ranks),
    }


def above(result: dict[str, Any], empty: dict[str, Any]) -> dict[str, Any]:
    sizes = ("peak", "steady", "_uss", "_anonymous", "descriptors")
    return {key: value - empty[key] if key.endswith(sizes) else value for key, value in result.items()}


def heap_targets(result: dict[str, Any], load: float) -> list[Target]:
    """For a job in which one rank builds for all. `load` is the peak of one rank without lightcoco."""
    return [
        Target("heap kept by the rank that built, % of a load", 100 * result["builder_anonymous"] / load, 3),
        Target("heap kept by a rank that only maps (MiB)", result["others_anonymous"], 10),
    ]


def compare(options: argparse.Namespace, file: Path) -> dict[str, Any]:
    store = lightcoco.convert(file)
    shared = {"ranks": options.ranks, "workers": options.workers, "format": options.format, "file": str(file)}
    shared.update(text_loader=options.text_loader, images=Store.open(store).images.count)
    empty, results = run({**shared, "contender": "empty"}, options.limit), {}
    if "killed_after" in empty:
        raise SystemExit("--limit is below what the ranks need with no dataset at all")
    for name in options.only or CONTENDERS[options.format == "deepsolo" :]:
        if name == "lightcoco, converting":
            shutil.rmtree(store)
        warm(file)
        warm(store)
        results[name] = above(run({**shared, "contender": name}, options.limit), empty)
    if "killed_after" in results.get("pickled list", ()) and options.ranks > 1:
        alone = [run({**shared, "contender": name, "ranks": 1}, options.limit) for name in ("pickled list", "empty")]
        results[ONE_RANK] = above(*alone)
    return {"settings": {**shared, "file": file.name, "limit": options.limit}, "empty": empty, "results": results}


def targets(report: dict[str, Any]) -> list[Target]:
    results, found = report["results"], []
    ours = results.get("lightcoco", {})
    if "steady" not in ours:
        return found
    for role in ("rank", "worker"):
        found.append(Target(f"Private anonymous MiB added to a {role}", ours[f"{role}_anonymous"], 10))
    listed = results.get(ONE_RANK) or results.get("pickled list", {})
    found.append(Target("Peak PSS (MiB)", ours["peak"], 200))
    if "per_second" in results.get("pickled list", ()):
        found.append(Target("Records/s / the pickled list's", ours["per_second"] / listed["per_second"], 1, True))
    if report["settings"]["format"] == "deepsolo" and "steady" in listed:
        times = report["settings"]["ranks"] if ONE_RANK in results else 1
        note = f" ({times} times one rank's)" if times > 1 else ""
        found.append(Target(f"The list's peak{note} / lightcoco's", times * listed["peak"] / ours["peak"], 30, True))
        for name, limit in (("lightcoco", 200), ("lightcoco, converting", 20)):
            if "first_batch" in results.get(name, ()):
                ratio = listed["first_batch"] / results[name]["first_batch"]
                found.append(Target(f"The list's time to first batch / that of {name}", ratio, limit, True))
    return found


def show(results: dict[str, Any]) -> None:
    columns = {
        "peak": "Peak PSS (MiB)",
        "steady": "Steady PSS (MiB)",
        "rank_uss": "Rank USS (MiB)",
        "worker_uss": "Worker USS (MiB)",
        "descriptors": "Descriptors",
        "first_batch": "First batch (s)",
        "per_second": "Records/s",
    }
    rows = []
    for name, result in results.items():
        cells = [result.get(key, "") for key in columns]
        if "killed_after" in result:
            cells[0] = f"killed at {result['peak']:,.0f}, after {result['killed_after']:.0f} s"
        rows.append([name, *cells])
    print_table(["Above the empty run", *columns.values()], rows)


def plot(report: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    results, settings = report["results"], report["settings"]
    figure = Figure(figsize=(9, 1.2 + 0.42 * len(results)), layout="constrained")
    colours = ["#1b7f5c" if name.startswith("lightcoco") else "#9aa3ad" for name in results]
    panels = (("peak", 1024, "Peak PSS above an empty run (GiB)"), ("first_batch", 1, "Time to first batch (s)"))
    for axes, (key, unit, title) in zip(figure.subplots(1, 2, sharey=True), panels):
        values = [result.get(key, 0) / unit for result in results.values()]
        labels = [
            f"{value:.3g}" if "steady" in result else f"{value:.3g}, killed" if value else "killed"
            for value, result in zip(values, results.values())
        ]
        axes.bar_label(axes.barh(list(results), values, color=colours), labels, padding=3)
        axes.set(title=title, xlim=(0, 1.3 * max(*values, 0.01)), ylim=(len(results) - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{settings['images']:,} images, {settings['ranks']} ranks with {settings['workers']} workers each")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="default: a generated syntext file")
    parser.add_argument("--images", type=int, help="of the generated file (default: 94,723)")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--format", choices=("detectron2", "deepsolo"), default="detectron2")
    parser.add_argument("--text-loader", metavar="TEXT_PY", help="DeepSolo's own adet/data/datasets/text.py")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, metavar="NAME", help=f"of: {'; '.join(CONTENDERS)}")
    add_limit(parser)
    parser.add_argument("--json", type=Path, default=Path("memory.json"), metavar="OUT")
    parser.add_argument("--plot", type=Path, default=Path("memory.png"), metavar="OUT")
    options = parser.parse_args()
    import matplotlib  # noqa: F401  (fail now, not after the runs)

    # The stores are made and removed in a scratch folder, never beside the user's file.
    with tempfile.TemporaryDirectory(prefix="memory-", dir=".") as folder:
        file = Path(folder, "train.json").absolute()
        if options.file:
            file.symlink_to(options.file.resolve(strict=True))
        else:
            size = ["--images", str(options.images)] if options.images else []
            subprocess.run([sys.executable, str(ROOT / "tools/generate.py"), "syntext", str(file), *size], check=True)
        report = {"machine": machine("torch", "detectron2", "pycocotools"), **compare(options, file)}
    show(report["results"])
    finish(report, targets(report), options.json)
    plot(report, options.plot)
    served = [
        result["annotations"] for name, result in report["results"].items() if name != ONE_RANK and "steady" in result
    ]
    if len(set(served)) > 1:
        raise SystemExit(f"The contenders served different numbers of annotations: {served}")


if __name__ == "__main__":
    main()
