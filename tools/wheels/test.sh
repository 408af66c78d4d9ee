#!/usr/bin/env bash
# Installs a Linux wheel outside the checkout and tries it with no compiler on the PATH: as it is, without libgomp, and
# as `pip install --target` leaves it.
set -euo pipefail
wheel=$(realpath "${1:?usage: $0 WHEEL}")
trial=$(realpath "$(dirname "$0")/try_installed.py")
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT

# Takes what `jitfuse info` must say of oneDNN, an environment, and variables.
try() {
    local expected=$1 bare=(env -i HOME="$PWD" PATH="$PWD/$2/bin" JITFUSE_CACHE_DIR="$(mktemp -dp "$PWD")" "${@:3}")
    "${bare[@]}" python "$trial"
    "${bare[@]}" python -m jitfuse info | grep -E "^onednn +$expected"
}

"${PYTHON:-python3}" -m venv whole
env PATH="$PWD/whole/bin" pip install -q --only-binary :all: "$wheel"
if [ "$(uname -m)" = x86_64 ]; then try '3\.' whole; else try none whole; fi

mkdir broken && touch broken/libgomp.so.1  # the loader finds this one first, and gives up
try none whole LD_LIBRARY_PATH="$PWD/broken"

"${PYTHON:-python3}" -m venv --without-pip empty
whole/bin/pip install -q --only-binary :all: --target target "$wheel"
try none empty PYTHONPATH="$PWD/target"
