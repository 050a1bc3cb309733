"""Sources, stores and outputs that are not on this node's disk. All work is done on local copies."""
