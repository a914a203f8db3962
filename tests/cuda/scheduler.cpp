// Runs a grid on one host thread: block by block, and within a block warp by warp, each warp as
// far as its next barrier. Threads that can wait are fibers; the others are plain calls.
#include "scheduler.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

namespace emulator {

dim3 threadIdx, blockIdx, blockDim, gridDim;
alignas(16) char shared_memory[SHARED_BYTES];
Word static_bytes, dynamic_bytes;

namespace {

constexpr int MAX_THREADS = 1024;
constexpr int STACK_BYTES = 64 * 1024 + 256;  // Staggered, so that stacks use different cache sets.

enum State { NEW, READY, AT_BARRIER, AT_EXCHANGE, DONE };
struct Thread {
  State state;
  dim3 index;
  int site, source_lane;
  unsigned mask;
  Word sent, received;
  bool has_stack;
  jmp_buf start, resume;
};

Thread threads[MAX_THREADS], *current;
alignas(16) char stacks[MAX_THREADS][STACK_BYTES];
jmp_buf to_scheduler, to_caller;
void (*body)(const Word*);
const Word* arguments;
Word poison;
char error[256];

[[noreturn]] void fail(const char* problem) {
  snprintf(error, sizeof error, "%s, in block (%u, %u, %u), thread (%u, %u, %u)", problem,
           blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
  _longjmp(to_caller, 1);
}

dim3 unravel(Word flat, dim3 size) {
  return {unsigned(flat % size.x), unsigned(flat / size.x % size.y),
          unsigned(flat / size.x / size.y)};
}

// This never returns, so `start` stays valid and the stack serves every later block.
void fiber() {
  _setjmp(current->start);
  body(arguments);
  current->state = DONE;
  _longjmp(to_scheduler, 1);
}

// Contexts cost a system call a switch, so they only enter a stack for the first time.
[[noreturn]] __attribute__((noinline)) void enter_new_stack() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[current - threads];
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber, 0);
  current->has_stack = true;
  setcontext(&context);
  __builtin_trap();
}

void advance(Thread& thread) {
  current = &thread;
  threadIdx = thread.index;
  if (_setjmp(to_scheduler)) return;
  if (!current->has_stack) enter_new_stack();
  _longjmp(current->state == NEW ? current->start : current->resume, 1);
}

void wait(State state, int site) {
  current->state = state;
  current->site = site;
  if (!_setjmp(current->resume)) _longjmp(to_scheduler, 1);
}

// Completes the exchange that `first` waits at, if every live lane in its mask has come.
bool complete_exchange(Thread* warp, int lanes, const Thread& first) {
  unsigned present = 0;
  for (int i = 0; i < lanes; i++) {
    if (!(first.mask >> i & 1) || warp[i].state == DONE) continue;
    if (warp[i].state != AT_EXCHANGE || warp[i].site != first.site) return false;
    present |= 1u << i;
  }
  for (int i = 0; i < lanes; i++) {
    if (!(present >> i & 1)) continue;
    int source = warp[i].source_lane;
    warp[i].received = present >> source & 1 ? warp[source].sent : poison;
    warp[i].state = READY;
  }
  return true;
}

void run_warp(Thread* warp, int lanes, bool backward) {
  for (;;) {
    for (int i = 0; i < lanes; i++) {
      Thread& thread = warp[backward ? lanes - 1 - i : i];
      if (thread.state == NEW || thread.state == READY) advance(thread);
    }
    bool waiting = false, released = false;
    for (int i = 0; i < lanes; i++) {
      if (warp[i].state != AT_EXCHANGE) continue;
      waiting = true;
      released |= complete_exchange(warp, lanes, warp[i]);
    }
    if (!waiting) return;
    if (!released) fail("divergent shuffle: not every lane in its mask reaches it");
  }
}

void run_fibers(int count, bool backward) {
  int warps = (count + warpSize - 1) / warpSize;
  for (State state = NEW;; state = READY) {
    for (int i = 0; i < count; i++) threads[i].state = state;
    for (int i = 0; i < warps; i++) {
      int first = (backward ? warps - 1 - i : i) * warpSize;
      run_warp(threads + first, count - first < warpSize ? count - first : warpSize, backward);
    }
    for (int i = 1; i < count; i++) {
      if (threads[i].state == threads[0].state &&
          (threads[i].state == DONE || threads[i].site == threads[0].site)) continue;
      threadIdx = threads[i].index;
      fail("divergent barrier: not every thread of the block reaches it");
    }
    if (threads[0].state == DONE) return;
  }
}

void run_calls(int count, bool backward) {
  for (int i = 0; i < count; i++) {
    current = &threads[backward ? count - 1 - i : i];
    threadIdx = current->index;
    body(arguments);
  }
}

}  // namespace

void out_of_bounds(Word index, Word size, const char* what) {
  char problem[128];
  snprintf(problem, sizeof problem, "index %lld is out of bounds for %s of size %lld", index, what,
           size);
  fail(problem);
}

unsigned lane() { return unsigned(current - threads) % warpSize; }

void barrier(int site) { wait(AT_BARRIER, site); }

Word exchange(int site, unsigned mask, Word value, int source_lane) {
  if (!(mask >> lane() & 1)) fail("a lane shuffles with a mask that leaves it out");
  current->mask = mask;
  current->sent = value;
  current->source_lane = source_lane;
  wait(AT_EXCHANGE, site);
  return current->received;
}

// The words that `emulator.py` packs, in its order.
struct Launch {
  Word grid[3], block[3], static_bytes, dynamic_bytes, waits, backward, alternate, poison;
  Word arguments[];
};

// Returns null, or what went wrong.
extern "C" const char* run_grid(void (*thread_body)(const Word*), const Launch* launch) {
  if (_setjmp(to_caller)) return error;
  body = thread_body;
  arguments = launch->arguments;
  poison = launch->poison;
  static_bytes = launch->static_bytes;
  dynamic_bytes = launch->dynamic_bytes;
  gridDim = {unsigned(launch->grid[0]), unsigned(launch->grid[1]), unsigned(launch->grid[2])};
  blockDim = {unsigned(launch->block[0]), unsigned(launch->block[1]), unsigned(launch->block[2])};
  int count = int(blockDim.x * blockDim.y * blockDim.z);
  for (int i = 0; i < count; i++) threads[i].index = unravel(i, blockDim);
  Word blocks = Word(gridDim.x) * gridDim.y * gridDim.z;
  for (Word i = 0; i < blocks; i++) {
    blockIdx = unravel(launch->backward ? blocks - 1 - i : i, gridDim);
    for (Word at = 0; at < static_bytes + dynamic_bytes; at += sizeof poison)
      memcpy(shared_memory + at, &poison, sizeof poison);
    bool backward = launch->backward ^ (launch->alternate & i);
    (launch->waits ? run_fibers : run_calls)(count, backward);
  }
  return nullptr;
}

}  // namespace emulator
