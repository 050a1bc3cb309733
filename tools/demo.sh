#!/usr/bin/env bash
# Sets up .venv, converts a small generated file in demo/, and reads it on two ranks.
set -euo pipefail
source "$(dirname "$0")/venv.sh" torch
mkdir -p demo
python tools/generate.py syntext demo/train_96voc.json --images 2000
lightcoco convert demo/train_96voc.json
python tools/two_ranks.py demo/train_96voc.lightcoco
