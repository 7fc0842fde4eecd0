// Loops over runs of elements that the reductions do not cover. Pointers may have any alignment.
#pragma once

#include <cstddef>

#include "interlock/types.hpp"

namespace interlock::compute {

/// Integers wrap. Floating point rounds to nearest even; into an integer it rounds toward zero and saturates, and NaN
/// gives 0.
void convert(DataType from, const std::byte* source, DataType to, std::byte* destination, std::size_t count);

/// `destination` may equal either operand.
void subtract(DataType type, const std::byte* left, const std::byte* right, std::byte* destination, std::size_t count);

}  // namespace interlock::compute
