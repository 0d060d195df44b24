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
// Waits for the threads of `mask`, and gives the word of each by its lane.
const unsigned long long* exchange(unsigned mask, unsigned long long word);
unsigned __activemask();
}
inline unsigned __match_any_sync(unsigned mask, unsigned long long word) {
  const unsigned long long* words = exchange(mask, word);
  unsigned peers = 0;
  for (int lane = 0; lane < 32; ++lane) peers |= unsigned(words[lane] == word) << lane;
  return peers & mask;
}
inline int __all_sync(unsigned mask, int predicate) {
  return __match_any_sync(mask, !!predicate) == mask && predicate;
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  const unsigned peers = __match_any_sync(mask, !!predicate);
  return predicate ? peers : mask & ~peers;
}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
  unsigned long long word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  __builtin_memcpy(&value, exchange(mask, word) + lane, sizeof value);
  return value;
}
inline int __ffs(int bits) { return __builtin_ffs(bits); }
// Nothing runs beside a fiber, so any change is atomic.
template <class T> void atomicAdd(T* place, T value) { *place += value; }
template <class T> T atomicCAS(T* place, T expected, T value) {
  const T seen = *place;
  if (seen == expected) *place = value;
  return seen;
}
inline void __syncthreads() { __barrier_sync_count(0, blockDim.x); }
inline void __syncwarp(unsigned mask = ~0u) { __all_sync(mask, 1); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
// In the place of PTX's conversions. Older compilers have no _Float16.
inline unsigned short pack_float16(float x) {
  const int sign = signbit(x) ? 0x8000 : 0;
  if (!(fabsf(x) < 65536)) return sign | (x == x ? 0x7C00 : 0x7FFF);
  const int exponent = fabsf(x) < 0x1p-14f ? -14 : ilogbf(x);
  return sign | (((exponent + 14) << 10) + int(rintf(ldexpf(fabsf(x), 10 - exponent))));
}
inline float unpack_float16(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                     : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                    : ldexpf(fraction, -24);
  return bits >> 15 ? -size : size;
}
