#!/usr/bin/env bash
# Runs tests on Windows's CPython under Wine, given the wheel that was built for it. Needs wine and micromamba.
set -euo pipefail
wheel=$(realpath "${1:?usage: $0 WHEEL}")
cd "$(dirname "$0")/.."
root=$PWD/build/wine
site=$root/python/Lib/site-packages
export WINEPREFIX=$root/prefix WINEDEBUG=-all

if [ ! -e "$root/ready" ]; then
    rm -rf "$root"
    micromamba create -qy -p "$root/python" -c conda-forge --platform win-64 python=3.11 ucrt
    rm -rf "$root/python/lib"  # pip, laid out for Linux; Wine would confuse it with Lib
    # pip reads markers as if for Linux, so colorama and tzdata are named.
    python3 -m pip install -q --target "$site" --python-version 3.11 --platform win_amd64 --only-binary :all: \
        numpy llvmlite networkx platformdirs threadpoolctl cloudpickle psutil colorama tzdata \
        pytest coverage hypothesis ipython joblib matplotlib ml_dtypes mpmath mypy pandas scipy tqdm xarray 'dask[array,distributed]'
    WINEDLLOVERRIDES="mscoree,mshtml=" wineboot --init  # without asking for Mono and Gecko
    touch "$root/ready"
fi

rm -rf "$site/jitfuse" "$site"/jitfuse-*.dist-info
python3 -m zipfile --extract "$wheel" "$site"

# Microsoft's C runtime stands in for Wine's, which lacks functions that NumPy calls and rounds others differently.
# Python finds its standard streams only if they are pipes or a console.
: | WINEDLLOVERRIDES="ucrtbase=n" wine "$root/python/python.exe" -P -m pytest -q \
    ${TESTS:-tests/test_api.py tests/test_system.py tests/codegen tests/runtime tests/reports/test_disk_cache.py \
    tests/ops/test_table.py tests/lower/test_draws.py tests/differential/test_programs.py} 2>&1 | cat
