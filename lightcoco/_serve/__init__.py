"""A store as a framework wants it: as records, as a COCO object, and as detectron2's and mmdet's lists."""
