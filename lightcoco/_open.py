"""From a name to a current store."""

from lightcoco._convert.api import convert, export, open_store, verify

__all__ = ["convert", "export", "open_store", "verify"]
