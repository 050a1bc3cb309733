"""From a name or a URL to a current store on this node. All work is done on local copies.

opening.py              what a name is, and all that readers import. Start here
locations.py            where a source's store lies, and which source a store was made from
lookup.py, unasked.py   a local source's current store: for those who asked for one, and for those who did not
remote.py               one object behind a URL
downloads.py, copies.py, uploads.py    bringing sources and stores here, and sending outputs away
guard.py                keeping outputs away from their inputs
"""
