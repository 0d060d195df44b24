// Scalar operations whose edge cases differ between NumPy and C++.
#define INLINE __device__ __forceinline__
typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;

template <class T> INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }

// Division by 0 gives 0, and the least integer over -1 wraps around.
template <class T> INLINE bool is_minus_one(T b) { return b < 0 && b == T(-1); }
template <class T> INLINE T int_fmod(T a, T b) {
  return b == 0 || is_minus_one(b) ? T(0) : T(a % b);
}
template <class T> INLINE T int_remainder(T a, T b) {
  const T rest = int_fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? T(rest + b) : rest;
}
template <class T> INLINE T int_floor_divide(T a, T b) {
  if (b == 0) return 0;
  if (is_minus_one(b)) return T(0 - uint64(a));
  return T(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}
template <class T> INLINE T int_power(T base, T exponent) {
  uint64 result = 1, square = base;
  for (; exponent > 0; exponent >>= 1, square *= square)
    if (exponent & 1) result *= square;
  return T(result);
}
template <class T> INLINE T left_shift(T a, T b) {
  return uint64(b) < 8 * sizeof(T) ? T(uint64(a) << b) : T(0);
}
template <class T> INLINE T right_shift(T a, T b) {
  return uint64(b) < 8 * sizeof(T) ? T(a >> b) : T(a < 0 ? -1 : 0);
}

template <class T> INLINE T float_remainder(T a, T b) {
  const T rest = fmod(a, b);
  if (rest == 0) return copysign(T(0), b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T> INLINE T float_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  const T near = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
  if (near == 0) return copysign(T(0), a / b);
  const T whole = floor(near);
  return near - whole > T(0.5) ? whole + 1 : whole;
}
// CUDA's own rounds the largest number, beside a negligible side, up to infinity.
template <class T> INLINE T float_hypot(T a, T b) {
  const T longer = fmax(fabs(a), fabs(b)), shorter = fmin(fabs(a), fabs(b));
  return shorter < longer * T(1e-9) ? longer : hypot(a, b);
}

INLINE uint32 bits_of_float(float x) { return __float_as_uint(x); }
INLINE float float_from_bits(uint32 bits) { return __int_as_float(bits); }
// As in cuda_fp16.h, which NVRTC finds only where the toolkit's headers are installed.
#ifdef __CUDA_ARCH__
INLINE uint16 pack_float16(float x) {
  uint16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
INLINE float unpack_float16(uint16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
#endif
