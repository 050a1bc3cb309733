"""Does the same random things to stand-ins and to real containers, and stops at the first difference.

    python -m tools.fuzz_keeper records --seconds 60      # edits of every kind, to records of every shape
    python -m tools.fuzz_keeper coco --seconds 60         # lightcoco.COCO beside pycocotools', with threads and signals

`--plain` leaves out the compiled kernel. Through tools/sanitized.sh, it runs under ASan and UBSan.
"""

from __future__ import annotations

import argparse
import sys
import time
from importlib import import_module
from itertools import count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=["records", "coco"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--rounds", type=int, help="stop after so many")
    parser.add_argument("--plain", action="store_true")
    options = parser.parse_args()
    if options.plain:
        sys.modules["lightcoco._kernel._native"] = None  # type: ignore[assignment]
    play, end = import_module(f"tools.twin_{options.target}").play, time.monotonic() + options.seconds
    for done in count(1):
        try:
            play(options.seed + done - 1)
        except Exception:
            print(f"this round failed: --seed {options.seed + done - 1}", file=sys.stderr)
            raise
        if done == options.rounds or time.monotonic() > end:
            break
    print(f"{options.target}: {done} rounds, and no difference")


if __name__ == "__main__":
    main()
