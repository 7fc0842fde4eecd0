#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "interlock/prove.hpp"
#include "oracle/random_programs.hpp"

namespace interlock::oracle {

/// How many compared cases had each verdict, finding kind or feature.
using Tally = std::map<std::string, int>;

/// How `report` differs from what the explorer finds, with the program; empty if it does not, or if the case has more
/// than `most_states`.
std::string disagreement(const Case& tried, const Report& report, std::size_t most_states, Tally& tally);

}  // namespace interlock::oracle
