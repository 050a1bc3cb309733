"""What a job saves holds real data: it loads in a later process that cannot import lightcoco."""

import pickle
import shutil
from importlib.util import find_spec
from textwrap import indent

import pytest
from helpers import ROOT, cli, many, python, without_lightcoco, write

from lightcoco import LightCocoDataset, LightCocoError

DATASET = """
import argparse, collections, pickle, sys, torch
from torch import save
from torch.utils.data import DataLoader, Dataset

class Data(Dataset):
    def __init__(self):
        self.records = [{"id": n, "points": [n + k / 7 for k in range(50)]} for n in range(12_000)]
        self.by_id = {each["id"]: each for each in self.records}
        self.groups = collections.defaultdict(list, {n: [each] for n, each in self.by_id.items()})
        self.ids = list(range(1000, 600_000))
        self.categories = [{"id": n, "name": f"class {n}", "def": "word " * 20} for n in range(1230)]
    def __len__(self): return len(self.records)
    def __getitem__(self, index): return self.records[index]

data = Data()
assert {type(data.records), type(data.by_id), type(data.ids)}.isdisjoint([list, dict])
data.records[3]["edited"] = True
data.records.append("added")
"""
IS_WHOLE = """
assert (type(records), type(by_id)) == (list, dict) and len(records) == 12_001
assert records[3] is by_id[3] and by_id[3]["edited"] and records[-1] == "added" and records[9]["points"][7] == 10
"""


def run(folder, script, **options):
    pytest.importorskip("torch")
    (folder / "train.py").write_text(script)
    return python("-m", "lightcoco", "run", "train.py", cwd=folder, **options)


MODEL = """
import pytorch_lightning as pl, torch

class Model(pl.LightningModule):
    def __init__(self, categories, ids):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch, index): return self.layer(torch.ones(1)).sum()
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
"""
SAVING = f"""
import importlib.util, multiprocessing, os

def in_worker(records, queue):
    queue.put((type(records).__name__, records))

if __name__ == "__main__":
{indent(DATASET, "    ")}
    blocks_at_first = sys.getallocatedblocks()
    pickle.dump([data.records, data.by_id, data.groups], open("cache.pickle", "wb"))
    state = dict(weights=torch.ones(2), ids=data.ids[:8000], both=(data.records, data.by_id))
    save(state, "new.pt")
    torch.save(state, "legacy.pt", _use_new_zipfile_serialization=False)
    assert sys.getallocatedblocks() < blocks_at_first + 100_000, "the records were kept after saving"

    for library in filter(importlib.util.find_spec, ["cloudpickle", "dill"]):
        importlib.import_module(library).dump(data, open(library + ".pickle", "wb"))

    torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("group"), rank=0, world_size=1)
    gathered = [None]
    torch.distributed.all_gather_object(gathered, data.ids)
    context = multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    context.Process(target=in_worker, args=(data.records, queue)).start()
    there, returned = queue.get()
    print("sent:", type(gathered[0]).__name__, there, type(returned).__name__, returned == data.records)

    if importlib.util.find_spec("pytorch_lightning"):
{indent(MODEL, "        ")}
        assert type(data.categories) is list
        saver, logger = pl.callbacks.ModelCheckpoint(".", save_last=True), pl.loggers.CSVLogger(".")
        trainer = pl.Trainer(max_steps=1, callbacks=[saver], logger=logger, enable_progress_bar=False)
        trainer.fit(Model(data.categories, data.ids[:2000]), DataLoader(data, collate_fn=len))
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The folder of one job that has saved its data in every way."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "output").write_text(run(folder, SAVING, env={"LIGHTCOCO_CACHE": str(folder / "cache")}).stdout)
    return folder


def test_a_scripts_own_cache_and_its_checkpoints(job):
    loading = f"""
import inspect, pickle, torch
records, by_id, groups = pickle.load(open("cache.pickle", "rb"))
assert groups[3][0] is records[3] and groups[-1] == []
{IS_WHOLE}
safely = {{"weights_only": True}} if "weights_only" in inspect.signature(torch.load).parameters else {{}}
for name in ("new.pt", "legacy.pt"):
    state = torch.load(name, **safely)
    assert state["ids"] == list(range(1000, 9000)) and state["weights"].sum() == 2
    records, by_id = state["both"]
    exec({IS_WHOLE!r})
"""
    without_lightcoco(loading, cwd=job)


@pytest.mark.parametrize("library", ["cloudpickle", "dill"])
def test_the_dataset_is_saved_with_its_class(job, library):
    pytest.importorskip(library)
    loading = f"import {library}; data = {library}.load(open('{library}.pickle', 'rb'))\n"
    loading += "records, by_id = data.records, data.by_id"
    again = "import collections\nassert len(type(data)()) == 12_000"  # dill takes globals from the script that loads
    without_lightcoco(f"{loading}\n{IS_WHOLE}\n{again}", cwd=job)


def test_queues_and_collectives_get_values_and_a_spawned_worker_a_path(job):
    assert "sent: list SharedList list True\n" in (job / "output").read_text()


@pytest.mark.skipif(not find_spec("pytorch_lightning"), reason="needs Lightning")
def test_lightnings_hyperparameters(job):
    loading = "saved = Model.load_from_checkpoint('last.ckpt', weights_only=True).hparams\n"
    loading += "assert len(saved.categories) == 1230 and saved.ids == list(range(1000, 3000))"
    without_lightcoco(MODEL + loading, cwd=job)
    assert "python/" not in next(job.rglob("hparams.yaml")).read_text()


def test_a_coco_object_from_a_store(tmp_path):
    write(tmp_path / "a.json", many(300))
    script = "import pickle, pycocotools.coco as c; coco = c.COCO('a.json'); assert type(coco.anns) is not dict\n"
    (tmp_path / "a.py").write_text(f"{script}coco.anns[3]['tag'] = 'b'; pickle.dump(coco, open('a.pickle', 'wb'))")
    cli("run", "--pycocotools", "a.py", cwd=tmp_path)
    shutil.rmtree(tmp_path / "a.lightcoco")
    loading = """
import pickle, pycocotools.coco as c
ours, real = pickle.load(open("a.pickle", "rb")), c.COCO("a.json")
real.anns[3]["tag"] = "b"
assert repr(vars(ours)) == repr(vars(real)) and ours.anns[3] is ours.dataset["annotations"][3] in ours.imgToAnns[21]
"""
    without_lightcoco(loading, cwd=tmp_path)


def test_a_detectron2_list_from_a_store(tmp_path, private_cache):
    pytest.importorskip("detectron2")
    write(tmp_path / "a.json", many(300))
    register = "from detectron2.data import *; datasets.register_coco_instances('a', {}, 'a.json', ''); import pickle\n"
    log = run(tmp_path, f"{register}pickle.dump(get_detection_dataset_dicts('a'), open('a.pickle', 'wb'))").stderr
    assert "serving 'a'" in log
    shutil.rmtree(private_cache)
    loading = "assert pickle.load(open('a.pickle', 'rb')) == get_detection_dataset_dicts('a')"
    without_lightcoco(register + loading, cwd=tmp_path)


def test_a_dataset_that_the_user_names_still_pickles_as_a_path(tmp_path):
    assert len(pickle.dumps(LightCocoDataset(write(tmp_path / "a.json", many(3000))))) < 2000


MMDET_PLUGIN = """
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

@DATASETS.register_module()
class ManyClasses(BaseDetDataset):
    def load_data_list(self):
        self._metainfo["classes"] = [f"class {n}" for n in range(13_204)]
        found = [{"bbox": [2.0, 3.0, 20.0, 30.0], "bbox_label": 13_000, "ignore_flag": 0, "note": "x" * 900}]
        return [{"img_path": "a.png", "img_id": n, "instances": found} for n in range(2000)]
"""
MMDET_CONFIG = """
default_scope = "mmdet"
custom_imports = dict(imports=["plugin"])
anchors = dict(type="AnchorGenerator", scales=[4], ratios=[1.0], strides=[4])
model = dict(
    type="RetinaNet",
    data_preprocessor=dict(type="DetDataPreprocessor"),
    backbone=dict(type="ResNet", depth=18, base_channels=4, num_stages=1,
                  strides=(1,), dilations=(1,), out_indices=(0,)),
    neck=dict(type="ChannelMapper", in_channels=[4], out_channels=4),
    bbox_head=dict(type="RetinaHead", num_classes=13_204, in_channels=4, stacked_convs=1,
                   feat_channels=4, anchor_generator=anchors),
    train_cfg=dict(assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.1, neg_iou_thr=0.1),
                   allowed_border=-1, pos_weight=-1),
)
steps = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations"), dict(type="PackDetInputs")]
train_dataloader = dict(batch_size=1, sampler=dict(type="InfiniteSampler"),
                        dataset=dict(type="ManyClasses", pipeline=steps))
train_cfg = dict(type="IterBasedTrainLoop", max_iters=2)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.0001))
default_hooks = dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=2))
log_processor = dict(by_epoch=False)
work_dir = "out"
"""


@pytest.mark.parametrize("options", [[], ["--share", "plugin:ManyClasses.full_init"]])
def test_mmdets_own_script_resumes_without_lightcoco(tmp_path, options):
    if not find_spec("mmdet"):
        pytest.skip("needs mmdet")
    from PIL import Image

    Image.new("RGB", (32, 32)).save(tmp_path / "a.png")
    (tmp_path / "plugin.py").write_text(MMDET_PLUGIN)
    (tmp_path / "config.py").write_text(MMDET_CONFIG)
    script = f"{find_spec('mmdet').submodule_search_locations[0]}/.mim/tools/train.py"
    paths = {"PYTHONPATH": f"{ROOT}:{tmp_path}"}
    log = python("-m", "lightcoco", "run", *options, script, "config.py", cwd=tmp_path, env=paths).stderr
    assert "MiB file" in log
    resuming = f"""
import runpy, torch
assert torch.load("out/iter_2.pth")["meta"]["dataset_meta"]["classes"][-1] == "class 13203"
sys.argv = ["train.py", "config.py", "--resume", "--cfg-options", "train_cfg.max_iters=4"]
runpy.run_path({script!r}, run_name="__main__")
"""
    assert "resumed epoch: 0, iter: 2" in without_lightcoco(resuming, cwd=tmp_path).stdout
    assert (tmp_path / "out/iter_4.pth").exists()


def copy_of(container):
    return list(container.items() if isinstance(container, dict) else container)


def test_a_checkpoint_that_the_second_release_damaged_loads():
    with pytest.warns(UserWarning, match="only that container raises"):
        saved = pickle.loads((ROOT / "tests/frozen/pickles/lost.pickle").read_bytes())
    assert (saved["epoch"], saved["weights"], len(saved["meta"])) == (3, [0.5, 1.5], 8)
    for lost in saved["meta"].values():
        for use in (copy_of, lambda each: each[2]):
            with pytest.raises(LightCocoError, match="is lost"):
                use(lost)


def test_what_that_release_pickled_as_a_stores_path_still_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/frozen/pickles", tmp_path / "pickles"))  # the paths are relative
    saved, source = pickle.loads((tmp_path / "pickles/served.pickle").read_bytes()), many(5)
    for records in (saved["records"], saved["fresh"]):
        assert [each["image_id"] for each in records[2:5]] == [2, 3, 4] and records[5] == "added"
    source["annotations"][3]["edited"] = True
    assert saved["coco"].dataset == source and saved["coco"].catToImgs[1][:2] == [0, 2]


def test_so_does_an_edited_record_of_it(tmp_path, monkeypatch):
    pytest.importorskip("detectron2")  # that record names its BoxMode
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/frozen/pickles", tmp_path / "pickles"))
    saved = pickle.loads((tmp_path / "pickles/served.pickle").read_bytes())
    assert saved["records"][1]["edited"] and saved["fresh"][1]["edited"]


def test_old_modules_import_nothing_when_pickle_searches_them():
    code = "import lightcoco, sys; old = dict(sys.modules); [hasattr(each, 'erf') for each in old.values()]"
    assert python("-c", f"{code}; print(old == sys.modules)").stdout.strip() == "True"
