"""Ground truth that the user has registered reaches detectron2's evaluators under any name that lightcoco opens."""

from helpers import convert_in_pieces, many, python, write

SCRIPT = """
import sys
from lightcoco._serve.coco.serving import serve_to_evaluators
serve_to_evaluators(sys.argv[1])
from pycocotools.coco import COCO

def evaluator():
    coco = eval("COCO(file)", {"__name__": "detectron2.evaluation.coco_evaluation", "COCO": COCO, "file": sys.argv[1]})
    print(type(coco.anns) is dict, coco.getAnnIds(1), file=sys.stderr)

evaluator()
known = COCO.createIndex
COCO.createIndex = lambda self: known(self)
evaluator()
"""


def test_a_store_is_served_to_a_known_class_and_exported_for_another(tmp_path):
    store = convert_in_pieces(write(tmp_path / "a.json", many(5)))
    served, reason, loaded = python("-c", SCRIPT, store).stderr.splitlines()
    assert (served, loaded) == ("False [3, 8, 13]", "True [3, 8, 13]") and "not a version that" in reason
