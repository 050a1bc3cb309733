"""Short versions of tools/soak.py, and the batches of `collate`."""

import sys

import pytest
from helpers import ROOT, assert_same, python

import lightcoco

torch = pytest.importorskip("torch")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@linux_only
@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_nothing_piles_up_under_a_low_limit(strategy):
    result = python("-m", "tools.soak", "--rounds", 12, "--shards", 300, "--strategy", strategy, cwd=ROOT)
    assert "300 shards, every sample kept" in result.stdout


@linux_only
def test_the_same_samples_fail_without_collate():
    stderr = python("-m", "tools.soak", "--shards", 300, "--without-collate", cwd=ROOT, status=1).stderr
    assert "Too many open files" in stderr or "received 0 items of ancdata" in stderr


@pytest.mark.parametrize("workers", [0, 1])
def test_collate_keeps_values_and_shares_only_large_images(workers):
    samples = [(torch.full((3, size, size), 1.0), {"masks": torch.ones(size, 600, 2), "id": size}) for size in (8, 512)]
    ((images, targets),) = torch.utils.data.DataLoader(samples, 2, num_workers=workers, collate_fn=lightcoco.collate)
    for (image, target), sent_image, sent_target in zip(samples, images, targets):
        assert torch.equal(image, sent_image) and torch.equal(target["masks"], sent_target["masks"])
        assert not sent_target["masks"].is_shared() and sent_target["id"] == target["id"]
    assert [image.is_shared() for image in images] == [False, bool(workers)]


def test_collate_gives_dicts_as_a_list():
    assert_same(list(lightcoco.collate([{"a": 1}, {"a": 2.0}])), [{"a": 1}, {"a": 2.0}])
