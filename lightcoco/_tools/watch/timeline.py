"""What is kept of the samples: a CSV file, and totals to plot."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import TextIO

from lightcoco._base.errors import printable
from lightcoco._base.log import MIB
from lightcoco._tools.figures import figure
from lightcoco._tools.watch.sampler import Sample

_MOST_POINTS = 4000
_MEMORY = {"pss": "PSS", "uss": "USS", "private": "private"}


def totals(samples: list[Sample]) -> dict[str, int]:
    """Sizes add up over the tree. Descriptors are those of the process with the most, as the limit is for each."""
    return {
        "processes": len(samples),
        **{name: sum(getattr(sample, name) for sample in samples) for name in _MEMORY},
        "descriptors": max((sample.descriptors for sample in samples), default=0),
    }


class CsvTimeline:
    def __init__(self, file: TextIO) -> None:
        self._file, self._writer = file, csv.writer(file)
        self._writer.writerow(["seconds", *Sample._fields])

    def add(self, time: float, samples: list[Sample]) -> None:
        for sample in samples:
            name = printable(sample.name)
            # A spreadsheet would run a name that starts like a formula.
            name = f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
            self._writer.writerow([f"{time:.3f}", *sample._replace(name=name)])
        self._file.flush()  # the rows matter most when the job, and the watcher with it, is killed


class PlotTimeline:
    """A long run's points are merged in pairs, keeping the peaks."""

    def __init__(self) -> None:
        self._points: list[dict[str, float]] = []
        self._stride, self._count = 1, 0

    def add(self, time: float, samples: list[Sample]) -> None:
        point = {"seconds": time, **totals(samples)}
        if self._count % self._stride:
            point = _greater(self._points.pop(), point)
        elif len(self._points) == _MOST_POINTS:
            self._points = list(map(_greater, self._points[::2], self._points[1::2]))
            self._stride *= 2
        self._points.append(point)
        self._count += 1

    def save(self, path: Path) -> None:
        times = [point["seconds"] for point in self._points]
        with figure(path, (9, 6)) as drawing:
            memory, descriptors = drawing.subplots(2, sharex=True)
            for name, label in _MEMORY.items():
                memory.plot(times, [point[name] / MIB for point in self._points], label=label)
            memory.set(title="Memory of all processes", ylabel="MiB", ylim=(0, None))
            memory.legend()
            descriptors.plot(times, [point["descriptors"] for point in self._points])
            descriptors.set(title="Open descriptors of the process with the most", xlabel="seconds", ylim=(0, None))


def _greater(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    return {name: max(value, second[name]) for name, value in first.items()}
