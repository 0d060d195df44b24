// NumPy's edge cases for the type $T.
$T minimum_$T($T a, $T b) { return a < b || a != a ? a : b; }
$T maximum_$T($T a, $T b) { return a > b || a != a ? a : b; }
$T add_$T($T a, $T b) { return a + b; }

$T float_remainder_$T($T a, $T b) {
  const $T rest = fmod(a, b);
  if (rest == 0) return copysign(($T)0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}
$T float_floor_divide_$T($T a, $T b) {
  if (b == 0) return a / b;
  const $T rest = fmod(a, b);
  const $T near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
  if (near == 0) return copysign(($T)0, a / b);
  const $T whole = floor(near);
  return near - whole > 0.5f ? whole + 1 : whole;
}
$T float_hypot_$T($T a, $T b) { return hypot(a, b); }
