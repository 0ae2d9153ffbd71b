// A warp runs until it meets a barrier of the block. Every other block takes its warps and lanes
// backwards, so that a missing barrier shows.
#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include "threads.h"

#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>

namespace {

constexpr int kLanes = 32, kWarps = 8, kStackBytes = 1 << 17;

enum State { kReady, kInWarp, kInBlock, kDone };

struct Fiber {
  jmp_buf place;
  State state;
  int exchanges;
  alignas(64) char stack[kStackBytes];
};

Fiber fibers[kWarps * kLanes];
Message messages[kWarps][2][kLanes];  // a lane can be one exchange ahead of another
jmp_buf scheduler;
void (*body)(const void*);
const void* body_arguments;

void pause(State state) {
  Fiber& own = fibers[threadIdx.x];
  own.state = state;
  if (!_setjmp(own.place)) _longjmp(scheduler, 1);
}

void live() {
  for (;; body(body_arguments)) pause(kDone);
}

[[gnu::noinline]] void start(unsigned thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibers[thread].stack, .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, live, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].place, 1);
}

bool all_agree(const Fiber* first, int count) {
  return std::all_of(first, first + count, [&](auto& each) { return each.state == first->state; });
}

bool run_block(bool backwards) {
  for (Fiber& fiber : fibers) fiber.state = kReady, fiber.exchanges = 0;
  do {
    for (int w = 0; w < kWarps; w++) {
      const int first = (backwards ? kWarps - 1 - w : w) * kLanes;
      do {
        for (int i = 0; i < kLanes; i++) resume(first + (backwards ? kLanes - 1 - i : i));
        if (!all_agree(fibers + first, kLanes)) return false;
      } while (fibers[first].state == kInWarp);
    }
    if (!all_agree(fibers, kWarps * kLanes)) return false;
  } while (fibers[0].state == kInBlock);
  return true;
}

}  // namespace

Index threadIdx, blockIdx;

void __syncthreads() { pause(kInBlock); }

const Message* exchange(const void* bytes, int size) {
  Message* lanes = messages[threadIdx.x / kLanes][fibers[threadIdx.x].exchanges++ % 2];
  memcpy(lanes[threadIdx.x % kLanes].bytes, bytes, size);
  pause(kInWarp);
  return lanes;
}

void accumulate_in_warp(float* sums, const void* halves) {
  using Floats = float __attribute__((vector_size(32)));
  Floats own[3];
  for (int i = 0; i < 24; i++) own[i / 8][i % 8] = static_cast<const _Float16*>(halves)[i];
  const auto* lanes = reinterpret_cast<const Floats(*)[3]>(exchange(own, sizeof own));
  const int g = threadIdx.x % kLanes / 4, q = threadIdx.x % 4;
  for (int i = 0; i < 4; i++) {
    Floats products{};
    for (int part = 0; part < 4; part++) {
      products += lanes[4 * g + part][i / 2] * lanes[4 * (2 * q + i % 2) + part][2];
    }
    for (int j = 0; j < 8; j++) sums[i] += products[j];
  }
}

bool run_grid(void (*thread)(const void*), const void* arguments, int blocks) {
  static bool is_started = false, backwards = false;
  for (unsigned i = 0; i < kWarps * kLanes && !is_started; i++) start(i);
  body = thread, body_arguments = arguments, is_started = true;
  for (int block = 0; block < blocks; block++) {
    blockIdx.x = block;
    if (!run_block(backwards = !backwards)) return is_started = false;
  }
  return true;
}
