// Enough of CUDA to run a generated kernel on the host.
//
// Each thread of a block is a fiber that runs until it has to wait. Fibers take turns in
// ascending order in even blocks and descending order in odd ones, so that a missing
// barrier gives a wrong result. Shared memory starts as NaN and ends at a canary.
#include <math.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__
#define __align__(bytes) __attribute__((aligned(bytes)))

struct Dimension { unsigned x; };
extern "C" {
extern Dimension threadIdx, blockIdx, blockDim, gridDim;
void __barrier_sync_count(unsigned barrier, unsigned threads);
bool barrier_and(unsigned barrier, unsigned threads, bool vote);
int __all_sync(unsigned mask, int predicate);
}
inline void __syncthreads() { __barrier_sync_count(0, blockDim.x); }
inline void __syncwarp(unsigned mask = ~0u) { __all_sync(mask, 1); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
