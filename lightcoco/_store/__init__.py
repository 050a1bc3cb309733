"""The on-disk format: the only package that knows how a store is laid out. See docs/reference/format.md.

A store is a folder. Its manifest names the current *generation*, a subfolder that never changes once it is published.
A generation holds *shards*, which are pairs of Arrow files, and those hold *blocks* of records.

    reader.py, block.py     reading a store, and one block. Start here
    batch.py, payloads.py   what those use to map files and to decode records
    manifest.py             the JSON files that describe a store
    writer.py, publish.py   writing shards, and making a generation the current one
    lifetime.py             keeping a generation while it is in use, and no longer
    flags.py, traits.py     what the index knows about records
    ids.py, hazards.py      ids as integer keys, and the warnings that follow from the index
    cache.py                which files have passed their checksums, and arrays that are derived on first use
    orders.py, document.py  rows in another order, such as the file's, and writing a store out as JSON
"""
