// Combines a run of numbers into a target that all work-items share. OpenCL has no
// atomics on floats, so each number's word is swapped until nobody came in between.
void scatter_${Kind}_$T(__global $T* target, const $T* run, const int count) {
  for (int i = 0; i < count; ++i) {
    const int within = (size_t)(target + i) % sizeof($Word);
    volatile __global $Word* const word = (__global $Word*)((__global uchar*)(target + i) - within);
    union { $Word bits; $T numbers[sizeof($Word) / sizeof($T)]; } changed;
    $Word seen = *word, expected;
    do {
      expected = changed.bits = seen;
      const int part = within / sizeof($T);
      changed.numbers[part] = ${kind}_$T(changed.numbers[part], run[i]);
      if (changed.bits == expected) break;
      seen = $compare_and_swap(word, expected, changed.bits);
    } while (seen != expected);
  }
}
