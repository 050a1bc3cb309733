"""The parts of the detectron2 adapter. Importing any of them imports detectron2."""
