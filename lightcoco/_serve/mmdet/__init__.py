"""mmdet's CocoDataset on a store. Nothing here imports mmdet."""
