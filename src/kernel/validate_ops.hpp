#pragma once

#include "interlock/kernel.hpp"

namespace interlock {

/// The part of validate() that checks lanes. The kernel's tables must have been checked.
void validate_ops(const Kernel& kernel);

}  // namespace interlock
