// What an emulated kernel and the scheduler that runs it know of each other.
#pragma once

namespace emulator {

typedef long long Word;
struct dim3 { unsigned x, y, z; };

constexpr int warpSize = 32;
constexpr int SHARED_BYTES = 48 * 1024;

extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern char shared_memory[SHARED_BYTES];
extern Word static_bytes, dynamic_bytes;

[[noreturn]] void out_of_bounds(Word index, Word size, const char* what);
unsigned lane();
// A `site` tells one call in the source from another.
void barrier(int site);
Word exchange(int site, unsigned mask, Word value, int source_lane);

}  // namespace emulator
