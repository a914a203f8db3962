// What CUDA and CuPy's headers give the code that cupyx.jit generates, with bounds checked.
#pragma once

#include <stddef.h>

#include <tuple>

#include "scheduler.h"

using namespace emulator;
namespace STD = std;

#define __global__ static inline
#define __device__
#define __forceinline__ inline

// Arrays

inline Word checked(Word index, Word size, const char* what) {
  if (index < 0 || index >= size) out_of_bounds(index, size, what);
  return index;
}

template <int> struct Dim {};

template <typename T, int ndim, bool contiguous, bool small>
struct CArray {
  char* data;
  const Word *extents, *steps;

  const Word* shape() const { return extents; }
  Word size() const {
    Word product = 1;
    for (int axis = 0; axis < ndim; axis++) product *= extents[axis];
    return product;
  }
  auto get_shape() const { return as_tuple(extents, std::make_index_sequence<ndim>()); }
  auto get_strides() const { return as_tuple(steps, std::make_index_sequence<ndim>()); }

  T& operator[](Word i) const { return *(T*)(data + (ndim ? offset(0, i) : 0)); }
  template <typename Tuple> T& _indexing(const Tuple& index) const {
    return *(T*)_slicing(index, Dim<ndim>()).data;
  }
  auto _slicing(Word i) const { return _slicing(std::make_tuple(i), Dim<1>()); }
  template <typename Tuple, int n> auto _slicing(const Tuple& index, Dim<n>) const {
    char* start = data + offsets(index, std::make_index_sequence<n>());
    return CArray<T, ndim - n, contiguous, small>{start, extents + n, steps + n};
  }

  Word offset(int axis, Word i) const { return checked(i, extents[axis], "an axis") * steps[axis]; }
  template <typename Tuple, size_t... axes>
  Word offsets(const Tuple& index, std::index_sequence<axes...>) const {
    return (offset(axes, std::get<axes>(index)) + ...);
  }
  template <size_t... axes> static auto as_tuple(const Word* words, std::index_sequence<axes...>) {
    return std::make_tuple(ptrdiff_t(words[axes])...);
  }
};

template <typename T>
struct Shared {
  T* data;
  Word size, start = 0;

  T& operator[](Word i) const { return data[checked(start + i, size, "shared memory")]; }
  Shared operator+(Word n) const { return {data, size, start + n}; }
  Shared operator-(Word n) const { return {data, size, start - n}; }
};
template <typename T> Shared<T> static_shared(Word at, Word size) {
  return {(T*)(shared_memory + at), size};
}
template <typename T> Shared<T> dynamic_shared() {
  return static_shared<T>(static_bytes, dynamic_bytes / Word(sizeof(T)));
}

template <typename To, typename From> To bits_as(From value) {
  To result{};
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

// Barriers and shuffles

template <typename T> T shuffle(int site, unsigned mask, T value, Word source, int width) {
  Word first = lane() & -width;
  if (source < first || source >= first + width) source = lane();
  return bits_as<T>(exchange(site, mask, bits_as<Word>(value), int(source)));
}
template <typename T> T shuffle_xor(int site, unsigned mask, T value, int bits, int width) {
  Word source = (lane() ^ bits) % warpSize;
  // A lane may read from an earlier group of `width` lanes, but not from a later one.
  return shuffle(site, mask, value, source > (lane() | (width - 1)) ? lane() : source, warpSize);
}
inline void sync_warp(int site, unsigned mask = ~0u) { exchange(site, mask, 0, 0); }

#define __syncthreads() barrier(__COUNTER__)
#define __syncwarp(...) sync_warp(__COUNTER__ __VA_OPT__(,) __VA_ARGS__)
#define __shfl_sync(mask, value, source, width) \
  shuffle(__COUNTER__, mask, value, (lane() & -(width)) + ((source) & ((width) - 1)), width)
#define __shfl_up_sync(mask, value, delta, width) \
  shuffle(__COUNTER__, mask, value, Word(lane()) - (delta) % warpSize, width)
#define __shfl_down_sync(mask, value, delta, width) \
  shuffle(__COUNTER__, mask, value, Word(lane()) + (delta) % warpSize, width)
#define __shfl_xor_sync(...) shuffle_xor(__COUNTER__, __VA_ARGS__)

// Atomics: one thread runs at a time, so plain updates do.

#define ATOMIC(name, updated)                                            \
  template <typename T, typename U> T atomic##name(T* place, U operand) { \
    T old = *place, value = T(operand);                                  \
    *place = updated;                                                    \
    return old;                                                          \
  }
ATOMIC(Add, old + value) ATOMIC(Sub, old - value) ATOMIC(Exch, value)
ATOMIC(Min, value < old ? value : old) ATOMIC(Max, value > old ? value : old)
ATOMIC(And, old & value) ATOMIC(Or, old | value) ATOMIC(Xor, old ^ value)
ATOMIC(Inc, old >= value ? 0 : old + 1) ATOMIC(Dec, old == 0 || old > value ? value : old - 1)
template <typename T, typename U, typename V> T atomicCAS(T* place, U expected, V value) {
  return atomicExch(place, *place == T(expected) ? T(value) : *place);
}

// Mathematics, from built-ins because <cmath> would double the time to compile a kernel.

#define CUDART_INF __builtin_inf()
#define CUDART_INF_F __builtin_inff()
#define NAN __builtin_nanf("")
#define nan __builtin_nan
#define nanf __builtin_nanf
#define isnan(x) bool(__builtin_isnan(x))
#define isinf(x) bool(__builtin_isinf(x))
#define isfinite(x) bool(__builtin_isfinite(x))
#define signbit(x) bool(__builtin_signbit(x))
#define UNARY(name)                                            \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                       \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(sqrt) UNARY(cbrt) UNARY(rint) UNARY(floor) UNARY(ceil) UNARY(trunc)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(tanh)
BINARY(pow) BINARY(fmin) BINARY(fmax) BINARY(fmod) BINARY(copysign) BINARY(nextafter) BINARY(hypot)
#define powf __builtin_powf
#define fabsf __builtin_fabsf
template <typename T> T abs(T x) { return x < 0 ? T(-x) : x; }

// Overloads rather than templates, so that what NVRTC finds ambiguous is ambiguous here too.
#define ORDERED(T) \
  inline T min(T x, T y) { return y < x ? y : x; } inline T max(T x, T y) { return y > x ? y : x; }
#define INTEGER(T)                                                   \
  ORDERED(T) inline T _floor_divide(T x, T y) {                      \
    return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0)); \
  }
#define REAL(T) ORDERED(T) inline T _floor_divide(T x, T y) { return floor(x / y); }
INTEGER(int) INTEGER(unsigned) INTEGER(long long) INTEGER(unsigned long long) ORDERED(long)
REAL(float) REAL(double)
