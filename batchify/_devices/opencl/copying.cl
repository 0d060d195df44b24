// Copies an array of any strides into another, one element for each work-item.
//
// `plan` holds the two arrays' offsets, then each axis' length and its two strides, from
// the last axis to the first. If `gathers`, the source's rows lie at no fixed distance,
// and the offset of each one follows. Offsets and strides are in bytes.
__kernel void copy(const long count, const int axes, const int width, const int gathers,
                   __global const long* plan, __global const uchar* from, __global uchar* to) {
  long rest = get_global_id(1) * get_global_size(0) + get_global_id(0), position = 0;
  if (rest >= count) return;
  long source = plan[0], target = plan[1];
  for (int axis = 0; axis < axes; ++axis) {
    __global const long* const step = plan + 2 + 3 * axis;
    position = rest % step[0];
    rest /= step[0];
    source += position * step[1];
    target += position * step[2];
  }
  if (gathers) source += plan[2 + 3 * axes + position];
  if (width == 8) *(__global ulong*)(to + target) = *(__global const ulong*)(from + source);
  else if (width == 4) *(__global uint*)(to + target) = *(__global const uint*)(from + source);
  else if (width == 2) *(__global ushort*)(to + target) = *(__global const ushort*)(from + source);
  else to[target] = from[source];
}
