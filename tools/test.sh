#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/venv.sh" test
python -m pytest "$@"
