// Adds into a target that all threads share: first within the warp, then atomically.

struct Add {
  // Through unsigned integers, since signed overflow is undefined in C++.
  template <class T> static INLINE T combine(T a, T b) { return T(uint64(a) + uint64(b)); }
  static INLINE float32 combine(float32 a, float32 b) { return a + b; }
  static INLINE float64 combine(float64 a, float64 b) { return a + b; }
};
struct Maximum {
  template <class T> static INLINE T combine(T a, T b) { return maximum(a, b); }
};
struct Minimum {
  template <class T> static INLINE T combine(T a, T b) { return minimum(a, b); }
};

template <bool WIDE> struct WordOf { typedef uint32 Type; };
template <> struct WordOf<true> { typedef uint64 Type; };

// Compare and swap on the word that holds the number, until no thread comes in between.
template <class Kind, class T> INLINE void combine_atomically(Kind, T* place, T value) {
  typedef typename WordOf<sizeof(T) == 8>::Type Word;
  const uint32 offset = sizeof(T) < sizeof(Word) ? uint64(place) % sizeof(Word) : 0;
  Word* const word = (Word*)(uint64(place) - offset);
  const uint32 shift = 8 * offset;
  Word seen = *(volatile Word*)word, expected;
  do {
    expected = seen;
    union { Word bits; T number; } from_place = {expected >> shift};
    from_place.number = Kind::combine(from_place.number, value);
    const Word changed = from_place.bits << shift | (expected & ((1u << shift) - 1));
    if (changed == expected) return;
    seen = atomicCAS(word, expected, changed);
  } while (seen != expected);
}
INLINE void combine_atomically(Add, float32* place, float32 value) { atomicAdd(place, value); }
INLINE void combine_atomically(Add, float64* place, float64 value) { atomicAdd(place, value); }
INLINE void combine_atomically(Add, uint32* place, uint32 value) { atomicAdd(place, value); }
INLINE void combine_atomically(Add, uint64* place, uint64 value) { atomicAdd(place, value); }
INLINE void combine_atomically(Add, int32* place, int32 value) {
  atomicAdd((uint32*)place, uint32(value));
}
INLINE void combine_atomically(Add, int64* place, int64 value) {
  atomicAdd((uint64*)place, uint64(value));
}

template <class Kind, class T, int WIDTH>
INLINE void scatter(int64 handle, int64 start, const T (&values)[WIDTH]) {
  T* const place = *(T* const*)handle + start;
  // Of the threads that are here together and add at this place, the first adds for all.
  const uint32 peers = __match_any_sync(__activemask(), uint64(place));
  T totals[WIDTH];
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) totals[i] = values[i];
  for (uint32 others = peers & (peers - 1); others; others &= others - 1) {
#pragma unroll
    for (int i = 0; i < WIDTH; ++i)
      totals[i] = Kind::combine(totals[i], T(__shfl_sync(peers, values[i], __ffs(others) - 1)));
  }
  if (threadIdx.x % 32 != __ffs(peers) - 1) return;
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) combine_atomically(Kind(), place + i, totals[i]);
}
