"""The names by which pickles from lightcoco 0.2 find these classes."""

from lightcoco._detectron2.training import Joined, WithProposals

__all__ = ["Joined", "WithProposals"]
