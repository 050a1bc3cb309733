"""Running a builder in a forked child, and noticing what it depends on."""
