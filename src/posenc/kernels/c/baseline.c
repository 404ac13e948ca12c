/* The kernels in the 128-bit vectors that every 64-bit processor has. */
#include "jobs.h"

#if defined(__aarch64__)
#define NAME "NEON"
#elif defined(__x86_64__)
#define NAME "SSE2"
#else
#define NAME "portable"
#endif
#define LANES 4
#define KERNELS baseline_kernels
#include "kernels.h"
