// Between a float and its bits, or those of a float16. Any device can load and store one.
uint bits_of_float(float x) { return as_uint(x); }
float float_from_bits(uint bits) { return as_float(bits); }
ushort pack_float16(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return bits;
}
float unpack_float16(ushort bits) { return vload_half(0, (const half*)&bits); }
