#include "runtime.h"

#include <string.h>
#include <ucontext.h>

#include <array>
#include <vector>

constexpr int SHARED_LIMIT = 227 * 1024, STACK_BYTES = 1 << 20, WARP = 32, BARRIERS = 16;
enum Outcome { FINISHED, DEADLOCK, WROTE_PAST_SHARED, NOT_IN_OWN_MASK };

extern "C" {
Dimension threadIdx, blockIdx, blockDim, gridDim;
alignas(16) unsigned char memory[SHARED_LIMIT + 4096];
}

namespace {

struct Fiber {
  ucontext_t context;
  enum { READY, AT_WARP, AT_BLOCK, CONVERGING, DONE } state;
  unsigned mask;              // At a warp's barrier.
  unsigned barrier, expected; // At one of the block's.
  bool vote;
  unsigned long long word, words[WARP];  // What it gives to its warp, and gets.
};

std::vector<Fiber> fibers;
std::vector<char*> stacks;
ucontext_t scheduler;
void (*entry)(const void*);
const void* arguments;

void start() {
  entry(arguments);
  fibers[threadIdx.x].state = Fiber::DONE;
}

// Lets the threads of `mask` go on if all of them wait for just that mask.
bool release_warp(unsigned first, unsigned mask) {
  unsigned long long words[WARP] = {};
  for (int lane = 0; lane < WARP; ++lane) {
    if (!(mask >> lane & 1)) continue;
    const Fiber& fiber = fibers[first + lane];
    if (fiber.state != Fiber::AT_WARP || fiber.mask != mask) return false;
    words[lane] = fiber.word;
  }
  for (int lane = 0; lane < WARP; ++lane) {
    if (!(mask >> lane & 1)) continue;
    fibers[first + lane].state = Fiber::READY;
    memcpy(fibers[first + lane].words, words, sizeof words);
  }
  return true;
}

// Lets the threads of a warp go on together that have come to the same place in the code.
void converge(unsigned first, unsigned long long place) {
  unsigned mask = 0;
  for (int lane = 0; lane < WARP; ++lane) {
    const Fiber& fiber = fibers[first + lane];
    mask |= unsigned(fiber.state == Fiber::CONVERGING && fiber.word == place) << lane;
  }
  for (int lane = 0; lane < WARP; ++lane)
    if (mask >> lane & 1) fibers[first + lane].state = Fiber::READY, fibers[first + lane].mask = mask;
}

Outcome run_block(unsigned threads) {
  for (unsigned t = 0; t < threads; ++t) {
    Fiber& fiber = fibers[t];
    getcontext(&fiber.context);
    fiber.context.uc_stack = {stacks[t], 0, STACK_BYTES};
    fiber.context.uc_link = &scheduler;
    makecontext(&fiber.context, start, 0);
    fiber.state = Fiber::READY;
  }
  for (;;) {
    for (unsigned turn = 0; turn < threads; ++turn) {
      threadIdx.x = blockIdx.x % 2 ? threads - 1 - turn : turn;
      Fiber& fiber = fibers[threadIdx.x];
      if (fiber.state == Fiber::READY) swapcontext(&scheduler, &fiber.context);
    }
    unsigned done = 0;
    std::array<unsigned, BARRIERS> arrived{};
    std::array<bool, BARRIERS> vetoed{};
    bool released = false;
    for (unsigned t = 0; t < threads; ++t) {
      done += fibers[t].state == Fiber::DONE;
      if (fibers[t].state == Fiber::AT_BLOCK)
        ++arrived.at(fibers[t].barrier), vetoed[fibers[t].barrier] |= !fibers[t].vote;
      if (fibers[t].state == Fiber::CONVERGING)
        converge(t - t % WARP, fibers[t].word), released = true;
      if (fibers[t].state != Fiber::AT_WARP) continue;
      if (!(fibers[t].mask >> t % WARP & 1)) return NOT_IN_OWN_MASK;
      released |= release_warp(t - t % WARP, fibers[t].mask);
    }
    if (done == threads) return FINISHED;
    for (Fiber& fiber : fibers)
      if (fiber.state == Fiber::AT_BLOCK && arrived[fiber.barrier] == fiber.expected)
        fiber.state = Fiber::READY, fiber.vote = !vetoed[fiber.barrier], released = true;
    if (!released) return DEADLOCK;
  }
}

}  // namespace

extern "C" bool barrier_and(unsigned barrier, unsigned threads, bool vote) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = Fiber::AT_BLOCK, fiber.barrier = barrier, fiber.expected = threads;
  fiber.vote = vote;
  swapcontext(&fiber.context, &scheduler);
  return fiber.vote;
}

extern "C" void __barrier_sync_count(unsigned barrier, unsigned threads) {
  barrier_and(barrier, threads, true);
}

extern "C" const unsigned long long* exchange(unsigned mask, unsigned long long word) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = Fiber::AT_WARP, fiber.mask = mask, fiber.word = word;
  swapcontext(&fiber.context, &scheduler);
  return fiber.words;
}

extern "C" unsigned __activemask() {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = Fiber::CONVERGING;
  fiber.word = (unsigned long long)__builtin_return_address(0);
  swapcontext(&fiber.context, &scheduler);
  return fiber.mask;
}

extern "C" int launch(void (*kernel)(const void*), unsigned blocks, unsigned threads,
                      unsigned shared_bytes, const void* packed) {
  entry = kernel, arguments = packed, gridDim.x = blocks, blockDim.x = threads;
  fibers.resize(threads);
  while (stacks.size() < threads) stacks.push_back(new char[STACK_BYTES]);
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    memset(memory, 0xff, shared_bytes + 4096);
    if (const Outcome outcome = run_block(threads)) return outcome;
    for (unsigned i = 0; i < 4096; ++i)
      if (memory[shared_bytes + i] != 0xff) return WROTE_PAST_SHARED;
  }
  return FINISHED;
}
