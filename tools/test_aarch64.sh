#!/usr/bin/env bash
# Runs tests on an emulated aarch64, without oneDNN. Needs qemu-aarch64, aarch64-linux-gnu-g++ and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/build/aarch64
site=$root/lib/python3.11/site-packages

[ -d "$root" ] || CONDA_OVERRIDE_GLIBC=2.28 micromamba create -qy -p "$root" -c conda-forge --platform linux-aarch64 python=3.11
python3 -m pip install -q --upgrade --target "$site" --python-version 3.11 --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    numpy llvmlite networkx platformdirs threadpoolctl cloudpickle psutil pybind11 pytest hypothesis scipy ml_dtypes mpmath

rm -rf "$site/jitfuse"
cp -r jitfuse "$site/" && cp -r codegen "$site/jitfuse/"
compile=(aarch64-linux-gnu-g++ -std=c++17 -ffp-contract=off -O2 -fPIC -fvisibility=hidden)
"${compile[@]}" -DVECTOR_BYTES=16 -c runtime/routines/vector/loops.cpp -o "$root/loops.o"
find runtime \( -name onednn -o -name vector -o -path '*/os/macos.cpp' -o -path '*/os/windows.cpp' \) -prune -o -name '*.cpp' \
    -printf '#include "%p"\n' | sort | "${compile[@]}" -shared "$root/loops.o" -x c++ - \
    -I. -I"$root/include/python3.11" -I"$site/pybind11/include" -I"$site/numpy/_core/include" \
    -o "$site/jitfuse/_runtime.so"

qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$root/bin/python3.11" -P -m pytest -q \
    ${TESTS:-tests/codegen/test_kernels.py tests/partition/test_fusion.py tests/frontend/test_sizes.py tests/frontend/test_state.py \
    tests/frontend/test_branching_loops.py}
