#!/usr/bin/env bash
# Runs a command in a copy of the checkout whose kernel has ASan and UBSan. Needs gcc.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv/bin:$PATH
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r lightcoco tools "$copy"
cd "$copy"
rm -f lightcoco/_kernel/*.so
gcc -O1 -g -std=c11 -Wall -Wextra -Werror -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
    -fPIC -shared -I"$(python -c 'import sysconfig; print(sysconfig.get_paths()["include"])')" \
    lightcoco/_kernel/c/*.c -o lightcoco/_kernel/_native.so
# Python's own allocator would hide an overrun inside its pools. It frees little at exit, so leaks have a test instead.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" PYTHONMALLOC=malloc \
    ASAN_OPTIONS=detect_leaks=0 "$@"
