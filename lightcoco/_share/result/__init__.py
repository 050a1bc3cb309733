"""The file that holds a result. It has pickles in it, and no promise across releases."""
