"""The parts of the detectron2 adapter. takeover.py and what it uses work without detectron2, on any Python."""
