// Runs the typed ops of tile programs: matmul, element-wise functions and casts.
#pragma once

#include <cstddef>
#include <span>

#include "interlock/types.hpp"

namespace interlock::compute {

/// A region in memory. A plain range is one row, whatever the shape of the matrix in it.
struct Rows {
  std::byte* data = nullptr;
  std::size_t count = 1;
  std::size_t bytes = 0;   ///< In each row.
  std::size_t stride = 0;  ///< Bytes from one row to the next; 0 repeats the row.
};

/// Throws Error unless run_arithmetic() can run this. Call it when a kernel is loaded, with null `data`: it also loads
/// the matmul library, which takes some milliseconds once.
void check_arithmetic(const Arithmetic& arithmetic, std::span<const Rows> reads, const Rows& write);

/// Runs on the calling thread alone; any number of threads may call it at once. Element-wise operands may be cut into
/// rows differently, and are combined in order. The write may be one of the element-wise reads, or a matmul's third.
/// Integers wrap, but a cast from floating point rounds toward zero and saturates.
void run_arithmetic(const Arithmetic& arithmetic, std::span<const Rows> reads, const Rows& write);

}  // namespace interlock::compute
