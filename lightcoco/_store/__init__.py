"""The on-disk format: the only package that knows how a store is laid out. See docs/reference/format.md.

A store is a folder. Its manifest names the current *generation*, a subfolder that never changes once it is published.
A generation holds *shards*, which are pairs of Arrow files, and those hold *blocks* of records.

    reader.py, block.py     reading a store, and one block. Start here
    batch.py, columns.py, payloads.py, compression.py    what those use to map files and decode records
    manifest.py             the JSON files that describe a store
    writer.py, publish.py   writing shards, and making a generation the current one
    lifetime.py             keeping a generation while it is in use, and no longer
    flags.py, traits.py, projects.py, hazards.py    what the index knows about records, and the warnings that follow
    ids.py                  ids as integer keys
    cache.py, orders.py, views.py    arrays that are derived on first use: the file's order, and filtered rows;
                            cache.py also remembers which files have passed their checksums
    document.py, verify.py  writing a store out as JSON, and checking its checksums
"""
