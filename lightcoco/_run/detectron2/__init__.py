"""The parts of the detectron2 adapter. All but known.py, trial.py and takeover.py import detectron2."""
