from lightcoco._run.detectron2.training import Joined, WithProposals

__all__ = ["Joined", "WithProposals"]
