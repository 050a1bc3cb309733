"""The commands that look into, check and reshape datasets, and that watch a job."""
