"""The tools' work grows in step with their input. It is counted in lines of Python, not timed."""

import sys

from helpers import annotation, document, image, write

import lightcoco


def lines_run(function):
    count, before = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


def assert_linear(work, size):
    work(size)  # imports and caches
    small, medium, large = (lines_run(lambda times=times: work(times * size)) for times in (1, 2, 3))
    assert large - medium < 1.05 * (medium - small)


def test_many_inputs_with_lists(tmp_path):
    def part(number):
        entries = [{"id": n, "name": f"{number}-{n}"} for n in range(40)]
        content = document(
            [image(1, video_id=1, file_name=f"{number}.jpg")],
            [],
            entries,
            videos=entries,
            notes=[e["name"] for e in entries],
        )
        return lightcoco.convert(write(tmp_path / f"{number}.json", content))

    stores = list(map(part, range(18)))
    assert_linear(lambda count: lightcoco.merge(stores[:count], tmp_path / "out.json"), 6)


def test_many_names_among_many_classes(tmp_path):
    def store(count):
        classes = [{"id": n, "name": f"c{n}"} for n in range(count)]
        return lightcoco.convert(write(tmp_path / f"{count}.json", document([image(1)], [annotation(1, 1)], classes)))

    def work(count):
        names = [f"c{n}" for n in range(1, count, 2)]
        lightcoco.subset(stores[count], tmp_path / "out.json", categories=names, rename={n: n.upper() for n in names})

    stores = {count: store(count) for count in (200, 400, 600)}
    assert_linear(work, 200)
