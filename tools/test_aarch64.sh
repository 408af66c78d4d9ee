#!/usr/bin/env bash
# Runs tests on an emulated aarch64, without oneDNN. Needs qemu-aarch64, aarch64-linux-gnu-g++ and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/build/aarch64
site=$root/lib/python3.11/site-packages

[ -d "$root" ] || CONDA_OVERRIDE_GLIBC=2.28 micromamba create -qy -p "$root" -c conda-forge --platform linux-aarch64 python=3.11
python3 -m pip install -q --upgrade --target "$site" --python-version 3.11 --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    numpy llvmlite networkx platformdirs threadpoolctl pybind11 pytest hypothesis scipy ml_dtypes mpmath

rm -rf "$site/jitfuse"
cp -r jitfuse "$site/" && cp -r codegen "$site/jitfuse/"
find runtime \( -path runtime/onednn -o -name macos.cpp -o -name windows.cpp \) -prune -o -name '*.cpp' -printf '#include "%p"\n' | sort |
    aarch64-linux-gnu-g++ -x c++ - -std=c++17 -DVECTOR_BYTES=16 -ffp-contract=off -O2 -shared -fPIC \
    -fvisibility=hidden -I. -I"$root/include/python3.11" -I"$site/pybind11/include" -I"$site/numpy/_core/include" \
    -o "$site/jitfuse/_runtime.so"

qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$root/bin/python3.11" -P -m pytest -q \
    ${TESTS:-tests/codegen/test_kernels.py tests/partition/test_fusion.py tests/frontend/test_sizes.py tests/frontend/test_state.py \
    tests/frontend/test_branching_loops.py}
