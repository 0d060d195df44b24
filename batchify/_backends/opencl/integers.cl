// NumPy's edge cases for the integer type $T.
$T minimum_$T($T a, $T b) { return min(a, b); }
$T maximum_$T($T a, $T b) { return max(a, b); }
$T add_$T($T a, $T b) { return (ulong)a + (ulong)b; }

// Division by 0 gives 0, and the least integer over -1 wraps around.
bool is_minus_one_$T($T b) { return b < 0 && b == ($T)-1; }
$T int_fmod_$T($T a, $T b) { return b == 0 || is_minus_one_$T(b) ? 0 : a % b; }
$T int_remainder_$T($T a, $T b) {
  const $T rest = int_fmod_$T(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
$T int_floor_divide_$T($T a, $T b) {
  if (b == 0) return 0;
  if (is_minus_one_$T(b)) return 0 - (ulong)a;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
$T int_power_$T($T base, $T exponent) {
  ulong result = 1, square = base;
  for (; exponent > 0; exponent >>= 1, square *= square)
    if (exponent & 1) result *= square;
  return result;
}
// OpenCL would take the count modulo the width.
$T left_shift_$T($T a, $T b) { return (ulong)b < 8 * sizeof($T) ? (ulong)a << b : 0; }
$T right_shift_$T($T a, $T b) { return (ulong)b < 8 * sizeof($T) ? a >> b : a < 0 ? -1 : 0; }
