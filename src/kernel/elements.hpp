#pragma once

#include "interlock/kernel.hpp"

namespace interlock {

/// The widest element, up to 8 bytes, that no edge of a region cuts. Only a kernel that fixes its chunk size and
/// reduces in the launch's type can have one narrower than 8.
std::size_t widest_element_bytes(std::span<const Kernel> program);

}  // namespace interlock
