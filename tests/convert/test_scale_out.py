"""Many files, a Dask cluster, and several nodes."""

import gzip
import itertools
import json
import os
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest
from helpers import (
    annotation,
    assert_exports_equal,
    cli,
    convert_in_pieces,
    document,
    image,
    joined,
    many,
    on_ranks,
    start,
    wait_until,
    write,
)

import lightcoco
from lightcoco import LightCocoDataset, SourceError
from lightcoco._convert import job as dask
from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.limits import Sizes
from lightcoco._convert.sources.combine import Collection
from lightcoco._places.lookup import ensure_store
from lightcoco._store.manifest import read_manifest


@pytest.mark.parametrize("chunk", [50, 400, 10**6])
def test_one_file_for_each_image(tmp_path, chunk):
    (folder := tmp_path / "sa").mkdir()
    for n in range(12):
        masks = [{"id": 10 * n + k, "area": 2**70} for k in range(n % 3)]
        write(
            folder / f"sa_{n:02}.{'JSON' if n == 5 else 'json'}",
            {"image": {"image_id": n, "file_name": f"{n}.jpg"}, "annotations": masks},
        )
    store = ensure_store(Collection([folder]), None, ConvertOptions(sizes=Sizes(chunk, 500, 2000))).store.path
    assert store == tmp_path / "sa.lightcoco"
    dataset = LightCocoDataset(store, format="coco")
    assert [len(record["annotations"]) for record in dataset] == [0, 1, 2] * 4
    masks = [{"id": 40, "area": 2**70, "image_id": 4}]
    assert dataset[4] == {"image_id": 4, "file_name": "4.jpg", "id": 4, "annotations": masks}


def test_parts_of_one_dataset(tmp_path):
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    write(tmp_path / "p1.json", document([image(1)], [annotation(1, 2)], categories[:1], info={"part": 1}))
    second = document([image(2)], [annotation(2, 1)], categories, info={"part": 2})
    (tmp_path / "p2.json.gz").write_bytes(gzip.compress(json.dumps(second).encode()))
    arguments = "convert", "--combine", "p*.json*", "-o", "all"
    assert "warning: top-level values differ" in cli(*arguments, cwd=tmp_path).stdout
    tables = {"images": [image(1), image(2)], "annotations": [annotation(1, 2), annotation(2, 1)]}
    assert_exports_equal(tmp_path / "all", {"categories": categories, "info": {"part": 1}, **tables})
    assert "up to date" in cli(*arguments, cwd=tmp_path).stdout
    write(tmp_path / "p3.json", document([image(3)], [], []))
    assert len(LightCocoDataset(lightcoco.convert(tmp_path / "p*.json*", tmp_path / "all", combine=True))) == 3


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (json.dumps(document([image(1, file_name="other.jpg")], [])), "id 1 names two images.*merge"),
        (json.dumps(document([], [], [{"id": 1, "name": "other"}])), r"b\.json: .*id 1 has the name 'other'.*merge"),
        ('{"images": [{"id": 2},', r"b\.json: byte 22, in images\[1\]: the file ends early"),
        ('[{"epoch": 1}]', r"b\.json: not a COCO file"),
        ('{"name": 1}', r"b\.json: not a COCO file"),
    ],
)
def test_files_that_cannot_be_combined(tmp_path, second, message):
    write(tmp_path / "a.json", document([image(1)], []))
    (tmp_path / "b.json").write_text(second)
    with pytest.raises(SourceError, match=message):
        lightcoco.convert(tmp_path, tmp_path / "all.lightcoco", combine=True)
    assert not (tmp_path / "all.lightcoco").exists()


@pytest.fixture
def cluster():
    """A scheduler and two workers on loopback. No nanny restarts a worker."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as local:
        options = ["--no-nanny", "--no-dashboard", "--nthreads", 1, "--host", "127.0.0.1"]
        command = ["-m", "distributed.cli.dask_worker", local.scheduler_address, *options]
        workers = [start(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with distributed.Client(local) as client:
                client.wait_for_workers(2, timeout=60)
                yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_dask_cluster_that_loses_a_worker_writes_the_same_store(tmp_path, cluster):
    client, workers = cluster
    path, sizes = write(tmp_path / "a.json", many(3000)), (20_000, 40_000, 80_000)
    cli("convert", path, "-o", tmp_path / "cli", "--scheduler", client.scheduler.address)
    assert read_manifest(tmp_path / "cli").generation == read_manifest(lightcoco.convert(path)).generation
    executor, submitted = client.get_executor(pure=False), itertools.count()

    def submit(*task):
        future = executor.submit(*task)
        if next(submitted) == 20:
            workers[0].kill()
        return future

    remote = convert_in_pieces(path, tmp_path / "remote", *sizes, executor=SimpleNamespace(submit=submit), workers=2)
    local = convert_in_pieces(path, tmp_path / "local", *sizes)
    assert next(submitted) > 30 and read_manifest(remote).generation == read_manifest(local).generation
    lightcoco.verify(remote)


def test_a_dask_cluster_without_workers(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(dask, "_CLUSTER_SECONDS", 0.2)
    local = distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None)
    with local:
        with pytest.raises(lightcoco.LightCocoError, match="no Dask cluster with workers"):
            dask.dask_executor(local.scheduler_address).__enter__()
        # A client that stays open outlives the cluster, and logs an error half a minute later.
        wait_until(lambda: not any(name.startswith("Client-") for name in list(local.scheduler.clients)))


def test_two_nodes_with_their_own_caches_read_the_same_records(tmp_path):
    def read(rank):
        os.environ["LIGHTCOCO_CACHE"] = str(tmp_path / f"node{rank // 2}")
        dataset = LightCocoDataset(path, format="coco")
        return dataset.path, list(dataset[rank::4])

    (data := tmp_path / "data").mkdir()
    path = write(data / "a.json", many(101))
    data.chmod(0o555)
    results, _ = on_ranks(*(partial(read, rank) for rank in range(4)), together=True)
    for rank, (store, records) in enumerate(results):
        assert tmp_path / f"node{rank // 2}" in store.parents and records == joined(many(101))[rank::4]
