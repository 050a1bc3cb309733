# Sourced by demo.sh and test.sh: goes to the checkout, and installs it in .venv with the extras in $1.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"
pip install --quiet "pip>=23"
pip install --quiet -r tools/requirements.txt -e ".[$1]"
