/* The kernels in AVX-512. They run only on a processor that reports it. */
#include "jobs.h"

#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx2,fma")
#endif

#define NAME "AVX-512"
#define LANES 16
#define KERNELS avx512_kernels
#include "kernels.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
