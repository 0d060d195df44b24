// Out of range, C's conversion is undefined. These give what NumPy does on x86-64.
#define TRUNCATE_long(x) (fabs(x) < 0x1p63f ? (long)(x) : LONG_MIN)
#define TRUNCATE_ulong(x) ((x) >= 0 && (x) < 0x1p64f ? (ulong)(x) : (ulong)TRUNCATE_long(x))

// Between a float and its bits, or those of a float16. Any device can load and store one.
uint bits_of_float(float x) { return as_uint(x); }
float float_from_bits(uint bits) { return as_float(bits); }
ushort pack_float16(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return bits;
}
float unpack_float16(ushort bits) { return vload_half(0, (const half*)&bits); }
