"""What can be converted: one file, or many as one."""
