"""Measuring the memory and descriptors of a tree of processes."""
