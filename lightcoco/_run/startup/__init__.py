"""Put on PYTHONPATH by `lightcoco run`."""
