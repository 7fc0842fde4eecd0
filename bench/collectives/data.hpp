// Inputs whose sums are exact in any order, and the outputs that they must give.
#pragma once

#include <cstddef>

#include "harness.hpp"

namespace bench {

bool input_has_block_per_rank(Kind kind);
bool output_has_block_per_rank(Kind kind);

/// Writes this rank's input. Each `version` gives different outputs, so a stale one is wrong.
void write_input(const Work& work, int version);
std::size_t count_wrong(const Work& work, int version);

}  // namespace bench
