// Moves tiles of items between global and shared memory, in wide, coalesced chunks.
template <class T, int N> struct alignas(sizeof(T) * N) Vector { T at[N]; };

template <int N, class T> INLINE Vector<T, N> load(const T* from) {
  return *reinterpret_cast<const Vector<T, N>*>(from);
}
template <int N, class T> INLINE void store(T* to, Vector<T, N> value) {
  *reinterpret_cast<Vector<T, N>*>(to) = value;
}

// The same number, but the compiler can conclude nothing from where it came from.
template <class T> INLINE T opaque(T x) {
  asm volatile("" : "+r"(x));
  return x;
}

// From sm_80 on, a copy into shared memory needs no register and is not waited for.
template <int N, class T> INLINE void start_copy(T* to, const T* from) {
#if __CUDA_ARCH__ >= 800
  const uint32 place = __cvta_generic_to_shared(to);
  constexpr int bytes = sizeof(T) * N;
  if constexpr (bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(place), "l"(from) : "memory");
  else if constexpr (bytes >= 4)
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(place), "l"(from), "n"(bytes) : "memory");
  else
#endif
    store<N>(to, load<N>(from));
}
INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// ITEMS arrays of ROWS by COLUMNS, STRIDE apart in shared memory, moved by THREADS
// threads in chunks of WIDTH elements.
template <class T, uint32 ITEMS, uint32 ROWS, uint32 COLUMNS, uint32 PITCH, uint32 SKEW,
          uint32 STRIDE, uint32 WIDTH, uint32 THREADS>
struct Tile {
  static constexpr uint32 SIZE = ROWS * COLUMNS, CHUNKS = ITEMS * SIZE / WIDTH;

  static INLINE uint32 place(uint32 element) {
    const uint32 item = ITEMS > 1 ? element / SIZE : 0;
    const uint32 row = element / COLUMNS - item * ROWS;
    return element + item * (STRIDE - SIZE) + row * (PITCH - COLUMNS) + row / 4 * SKEW;
  }

  static INLINE bool is_whole(const T* first, int64 left) {
    return left >= ITEMS && uint64(first) % (sizeof(T) * WIDTH) == 0;
  }

  template <class Move> static INLINE void each_chunk(uint32 thread, Move move) {
#pragma unroll 16
    for (uint32 turn = 0; turn < CHUNKS / THREADS; ++turn)
      move((turn * THREADS + thread) * WIDTH);
    if (thread < CHUNKS % THREADS) move((CHUNKS - CHUNKS % THREADS + thread) * WIDTH);
  }

  // The last tile of a batch, and a strided or unaligned batch, go element by element.
  template <class Move> static INLINE void each_element(uint32 thread, int64 left, Move move) {
    const uint32 end = (left < ITEMS ? left : ITEMS) * SIZE;
#pragma unroll 1
    for (uint32 element = thread; element < end; element += THREADS) move(element);
  }

  static INLINE void fetch(T* tile, const T* first, int64 stride, int64 left, uint32 thread) {
    if (stride == SIZE && is_whole(first, left))
      each_chunk(thread, [=](uint32 e) { start_copy<WIDTH>(tile + place(e), first + e); });
    else
      each_element(thread, left, [=](uint32 e) {
        start_copy<1>(tile + place(e), first + e / SIZE * stride + e % SIZE);
      });
  }

  static INLINE void deliver(const T* tile, T* first, int64 left, uint32 thread) {
    if (is_whole(first, left))
      each_chunk(thread, [=](uint32 e) { store<WIDTH>(first + e, load<WIDTH>(tile + place(e))); });
    else
      each_element(thread, left, [=](uint32 e) { first[e] = tile[place(e)]; });
  }

  static INLINE void share(T* tile, const T* operand, uint32 thread) {
    each_element(thread, 1, [=](uint32 e) { tile[place(e)] = operand[e]; });
  }
};
