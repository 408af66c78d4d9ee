"""The features that generated code may use at each level of x86-64."""

_AVX2 = {"sse2", "sse4.2", "avx", "avx2", "fma"}
X86_LEVELS = {
    "x86-64": {"sse2"},
    "x86-64-v3": _AVX2,
    "x86-64-v4": _AVX2 | {"avx512f", "avx512vl", "avx512bw", "avx512dq"},
}
