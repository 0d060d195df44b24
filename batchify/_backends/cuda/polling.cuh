// Lets the host stop a long loop. The flag lies in host memory, so reading it is slow.
INLINE bool is_raised(const int32* flag) { return *(const volatile int32*)flag; }

// Like __syncthreads_and, for the `threads` that share the numbered barrier.
#ifdef __CUDA_ARCH__
INLINE bool barrier_and(uint32 barrier, uint32 threads, bool vote) {
  uint32 all;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %3, 0; barrier.red.and.pred p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
      : "=r"(all) : "r"(barrier), "r"(threads), "r"(uint32(vote)) : "memory");
  return all;
}
#endif
