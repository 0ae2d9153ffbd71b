// A block's threads, as fibers of one real thread.
#pragma once

struct Index {
  unsigned x;
};

struct Message {
  alignas(32) char bytes[96];
};

extern "C" {
extern Index threadIdx, blockIdx;

void __syncthreads();
// Waits for the warp, and gives what each of its lanes has brought.
const Message* exchange(const void* bytes, int size);
void accumulate_in_warp(float* sums, const void* upper_lower_and_column);
// False if some threads have ended while others wait for them.
bool run_grid(void (*thread)(const void*), const void* arguments, int blocks);
}
