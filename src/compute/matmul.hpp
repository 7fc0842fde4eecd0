// The matmul half of arithmetic.hpp.
#pragma once

#include "compute/arithmetic.hpp"

namespace interlock::compute {

void check_matmul(const Arithmetic& arithmetic, std::span<const Rows> reads, const Rows& write);
void run_matmul(const Arithmetic& arithmetic, std::span<const Rows> reads, const Rows& write);

}  // namespace interlock::compute
