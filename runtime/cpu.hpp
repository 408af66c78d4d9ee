// What the runtime asks of the processor, in the same way on every operating system.
#pragma once

#include <cfenv>
#include <cstdint>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace jitfuse::cpu {

// One turn of a loop that spins.
inline void relax() {
#if defined(__x86_64__)
    asm volatile("pause" ::: "memory");
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
}

// A thread's rounding and its treatment of denormals.
class FloatMode {
public:
    static FloatMode current();
    void adopt() const;

private:
#if defined(__x86_64__)
    uint32_t sse_ = 0;
    uint16_t x87_ = 0;
#elif defined(__aarch64__)
    uint64_t control_ = 0;
#else
    std::fenv_t environment_{};
#endif
};

#if defined(__x86_64__)

inline FloatMode FloatMode::current() {
    FloatMode mode;
    asm volatile("stmxcsr %0; fnstcw %1" : "=m"(mode.sse_), "=m"(mode.x87_));
    return mode;
}

inline void FloatMode::adopt() const {
    constexpr uint32_t exception_flags = 0x3F;
    const uint32_t sse = (sse_ & ~exception_flags) | (current().sse_ & exception_flags);
    asm volatile("ldmxcsr %0; fldcw %1" : : "m"(sse), "m"(x87_) : "memory");
}

// The widest vectors that the processor has and the operating system saves: 64 with AVX-512 BW, DQ and VL, 32 with AVX2.
inline int vector_bytes() {
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE)) return 16;
    unsigned saved;
    asm("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    constexpr unsigned ymm_state = 0x06, zmm_state = 0xE6, avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    if ((saved & ymm_state) != ymm_state || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return 16;
    return (saved & zmm_state) == zmm_state && (b & avx512) == avx512 ? 64 : 32;
}

#elif defined(__aarch64__)

inline FloatMode FloatMode::current() {
    FloatMode mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode.control_));
    return mode;
}

inline void FloatMode::adopt() const {
    if (current().control_ != control_) asm volatile("msr fpcr, %0" : : "r"(control_) : "memory");
}

#else

inline FloatMode FloatMode::current() {
    FloatMode mode;
    std::fegetenv(&mode.environment_);
    return mode;
}

inline void FloatMode::adopt() const { std::fesetenv(&environment_); }

#endif

}  // namespace jitfuse::cpu
