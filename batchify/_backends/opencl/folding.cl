// What some items come to under reduce=. `take` adds what others come to.
typedef struct { $T value, rest; } Partial_$T;

#if IS_SUM
// `rest` keeps what each addition rounds away (Knuth's two-sum), so that the error does
// not grow with the number of terms. For integers it stays 0.
Partial_$T take_$T(Partial_$T total, $T value, $T rest) {
  const $T sum = total.value + value, back = sum - total.value;
  const $T lost = (total.value - (sum - back)) + (value - back);
  return (Partial_$T){sum, total.rest + (lost + rest)};
}
// Next to an infinity, `rest` is NaN.
$T result_$T(Partial_$T total) {
  return total.rest - total.rest == 0 ? total.value + total.rest : total.value;
}
#elif IS_LOGSUMEXP
// The total is value + log(1 + rest), where `value` is the largest term.
Partial_$T take_$T(Partial_$T total, $T value, $T rest) {
  const Partial_$T other = {value, rest};
  const bool is_larger = value > total.value || value != value;
  const Partial_$T high = is_larger ? other : total, low = is_larger ? total : other;
  const $T gap = low.value - high.value;  // NaN between equal infinities.
  return (Partial_$T){high.value, gap == gap ? high.rest + (1 + low.rest) * exp(gap) : 0};
}
$T result_$T(Partial_$T total) { return total.value + log1p(total.rest); }
#else
Partial_$T take_$T(Partial_$T total, $T value, $T rest) {
  return (Partial_$T){(IS_MAX ? maximum_$T(total.value, value) : minimum_$T(total.value, value)), 0};
}
$T result_$T(Partial_$T total) { return total.value; }
#endif
