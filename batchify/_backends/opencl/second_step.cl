// Folds rows of partial results in place: each `fan` rows into the first of them. The
// rows are `pitch` bytes apart. The pass that leaves only one also writes the result.
__kernel void batchify_kernel(__global uchar* memory, const long start, const long pitch,
                              const long rows, const long size, const long fan,
                              __global $T* result, const long offset) {
  const long worker = get_global_id(1) * get_global_size(0) + get_global_id(0);
  const long element = worker % size, first = worker / size * fan;
  if (first >= rows) return;
  __global Partial_$T* const column = (__global Partial_$T*)(memory + start) + element;
  const long step = pitch / sizeof(Partial_$T);
  Partial_$T total = column[first * step];
  for (long row = first + 1; row < min(first + fan, rows); ++row)
    total = take_$T(total, column[row * step].value, column[row * step].rest);
  column[first * step] = total;
  if (rows <= fan) result[offset + element] = result_$T(total);
}
