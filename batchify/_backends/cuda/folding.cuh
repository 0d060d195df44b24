// Combines the results of all items, in an order that depends only on the grid.

// A running sum that keeps what each addition rounds away (Knuth's two-sum), so that its
// error does not grow with the number of terms. For unsigned integers, nothing is lost.
template <class T> struct alignas(2 * sizeof(T)) Sum {
  typedef T Number;
  T value, lost;
  static INLINE T combine(T a, T b) { return a + b; }
  INLINE void take(Sum other) {
    const T sum = value + other.value, back = sum - value;
    lost += (value - (sum - back)) + (other.value - back) + other.lost;
    value = sum;
  }
  // Next to an infinity, `lost` is NaN.
  INLINE T result() const { return lost - lost == 0 ? value + lost : value; }
};

template <class T, bool GREATEST> struct Extreme {
  typedef T Number;
  T value;
  static INLINE T combine(T a, T b) { return GREATEST ? maximum(a, b) : minimum(a, b); }
  INLINE void take(Extreme other) { value = combine(value, other.value); }
  INLINE T result() const { return value; }
};

// The logarithm of a sum of exponentials, held as largest + log(1 + rest). Rounding it
// into one number after each term would lose the terms once they are many.
template <class T> struct alignas(2 * sizeof(T)) LogSum {
  typedef T Number;
  T largest, rest;
  static INLINE T combine(T a, T b) {
    LogSum both = {a};
    both.take({b});
    return both.result();
  }
  INLINE void take(LogSum other) {
    const bool is_larger = other.largest > largest || other.largest != other.largest;
    const LogSum high = is_larger ? other : *this, low = is_larger ? *this : other;
    const T gap = low.largest - high.largest;  // NaN between equal infinities.
    largest = high.largest;
    rest = gap == gap ? high.rest + (1 + low.rest) * exp(gap) : 0;
  }
  INLINE T result() const { return largest + log1p(rest); }
};

// A crew's row of partial results for one output. Each cell belongs to one thread. If an
// item has few elements, GROUPS threads share each of them, and split the tile's items.
// Item is the Tile of a single item.
template <class Partial, class Item, uint32 ITEMS, uint32 STRIDE, uint32 GROUPS, uint32 THREADS>
struct Fold {
  typedef typename Partial::Number T;
  static constexpr uint32 SIZE = Item::SIZE, CELLS = GROUPS * SIZE;
  static constexpr uint32 TURNS = (CELLS + THREADS - 1) / THREADS;
  static constexpr bool IN_REGISTERS = TURNS <= 2;

  Partial* const row;
  const uint32 thread;
  const T neutral;
  Partial kept[IN_REGISTERS ? TURNS : 1];

  template <class Visit> INLINE void each_cell(Visit visit) {
    if constexpr (IN_REGISTERS) {
#pragma unroll
      for (uint32 turn = 0; turn < TURNS; ++turn)
        if (turn * THREADS + thread < CELLS) visit(turn * THREADS + thread, kept[turn]);
    } else {
#pragma unroll 2
      for (uint32 cell = thread; cell < CELLS; cell += THREADS) visit(cell, row[cell]);
    }
  }

  // One element of COUNT items, GROUPS apart.
  template <uint32 COUNT>
  INLINE T pairwise(const T* tile, uint32 item, uint32 element, uint32 present) const {
    if constexpr (COUNT == 1) {
      return item < present ? tile[uint64(item) * STRIDE + Item::place(element)] : neutral;
    } else {
      const uint32 middle = item + COUNT / 2 * GROUPS;
      return Partial::combine(pairwise<COUNT / 2>(tile, item, element, present),
                              pairwise<COUNT - COUNT / 2>(tile, middle, element, present));
    }
  }

  INLINE void start() {
    each_cell([&](uint32, Partial& partial) { partial = {neutral}; });
  }

  INLINE void take(const T* tile, int64 left) {
    constexpr uint32 COUNT = (ITEMS + GROUPS - 1) / GROUPS;
    const uint32 present = left < ITEMS ? left : ITEMS;
    each_cell([&](uint32 cell, Partial& partial) {
      partial.take({pairwise<COUNT>(tile, cell / SIZE, cell % SIZE, present)});
    });
  }

  INLINE void publish() {
    if constexpr (IN_REGISTERS)
      each_cell([&](uint32 cell, Partial& partial) { row[cell] = partial; });
  }

  // After a barrier: leaves the crew's whole result in the first SIZE cells.
  INLINE void join_groups() {
    if (GROUPS == 1 || thread >= SIZE) return;
    Partial partial = row[thread];
#pragma unroll
    for (uint32 group = 1; group < GROUPS; ++group) partial.take(row[group * SIZE + thread]);
    row[thread] = partial;
  }
};

// The second step. A block takes COLUMNS elements, and its threads split the crews' rows.
template <class Partial, uint32 SIZE, uint32 COLUMNS, uint32 THREADS>
INLINE void fold_rows(const uint8* rows, int64 count, int64 pitch, uint32 block, uint8* memory,
                      typename Partial::Number neutral, typename Partial::Number* result) {
  const uint32 thread = threadIdx.x, element = block * COLUMNS + thread % COLUMNS;
  Partial partial = {neutral};
  if (element < SIZE) {
#pragma unroll 8
    for (int64 row = thread / COLUMNS; row < count; row += THREADS / COLUMNS)
      partial.take(((const Partial*)(rows + row * pitch))[element]);
  }
  Partial* const shared = (Partial*)memory;
  for (uint32 half = THREADS / 2; half >= COLUMNS; half /= 2) {
    if (half <= thread && thread < 2 * half) shared[thread] = partial;
    __syncthreads();
    if (thread < half) partial.take(shared[thread + half]);
  }
  if (thread < COLUMNS && element < SIZE) result[element] = partial.result();
}
