// The one loop that moves data: combines any number of sources into any number of destinations.
#pragma once

#include <cstddef>

#include "interlock/types.hpp"

namespace interlock::compute {

struct Operands {
  const std::byte* const* sources = nullptr;
  std::byte* const* destinations = nullptr;
  int source_count = 0;       ///< At least 1.
  int destination_count = 0;  ///< At least 1.
  std::size_t bytes = 0;      ///< A whole number of elements, possibly none.
  int divisor = 1;            ///< The combined value is divided by this before it is rounded and stored.
  unsigned streamed = 0;      ///< Bit d asks that destination d be written past the cache.
};

/// Combines the sources in order, reading each once. Pointers may have any alignment. A destination may equal a source
/// but not overlap one otherwise. Half types are combined in float32 and rounded once, to nearest even. NaN propagates,
/// and swapping the first two sources changes no bit of the result. One source with a divisor of 1 is copied bit for
/// bit. Streamed stores are fenced before it returns.
using ReduceFunction = void (*)(const Operands& operands);

/// The function for this machine's best instruction set. `avg` sums: the caller sets the divisor.
/// Throws Error for a bitwise operator on a floating type.
ReduceFunction reduce_function(DataType type, ReduceOp op);

}  // namespace interlock::compute
