#pragma once

#include "interlock/kernel.hpp"

namespace interlock::runtime {

/// An op reads all of its sources before it writes, but the executor works piece by piece. So an op whose write may
/// overlap one of its reads, without being that very region, is made to go through scratch of its lane's own.
void separate_overlaps(Kernel& kernel);

}  // namespace interlock::runtime
