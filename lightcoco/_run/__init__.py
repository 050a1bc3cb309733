"""`lightcoco run`. These modules load at interpreter start-up, so they import only the standard library."""
