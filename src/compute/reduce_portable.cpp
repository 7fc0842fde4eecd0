#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "compute/half.hpp"
#include "compute/targets.hpp"

namespace interlock::compute {
namespace {

template <class T>
struct Unconverted {
  using Stored = T;
  static T widen(T value) { return value; }
  static T narrow(T value) {
    if constexpr (std::is_floating_point_v<T>) return std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
    return value;
  }
};

template <float (*From)(std::uint16_t), std::uint16_t (*To)(float)>
struct Converted {
  using Stored = std::uint16_t;
  static float widen(Stored bits) { return From(bits); }
  static Stored narrow(float value) { return To(value); }
};

template <ReduceOp Op, class T>
T combine_scalars(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (Op == ReduceOp::prod) return a * b;
    if (Op == ReduceOp::sum || std::isunordered(a, b)) return a + b;
    const bool a_is_less = a < b || (a == b && std::signbit(a));
    return a_is_less == (Op == ReduceOp::min) ? a : b;
  } else {
    switch (Op) {
      case ReduceOp::prod: return static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
      case ReduceOp::min: return a < b ? a : b;
      case ReduceOp::max: return a < b ? b : a;
      case ReduceOp::bit_and: return a & b;
      case ReduceOp::bit_or: return a | b;
      case ReduceOp::bit_xor: return a ^ b;
      default: return static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b);
    }
  }
}

void copy_portably(const Operands& operands) {
  for (int i = 0; i < operands.destination_count && operands.bytes != 0; ++i) {
    if (operands.destinations[i] != operands.sources[0]) {
      std::memcpy(operands.destinations[i], operands.sources[0], operands.bytes);
    }
  }
}

template <class Format, ReduceOp Op>
void reduce_portably(const Operands& operands) {
  if (operands.source_count == 1 && operands.divisor == 1) return copy_portably(operands);
  typename Format::Stored element;
  for (std::size_t offset = 0; offset < operands.bytes; offset += sizeof element) {
    std::memcpy(&element, operands.sources[0] + offset, sizeof element);
    auto total = Format::widen(element);
    for (int i = 1; i < operands.source_count; ++i) {
      std::memcpy(&element, operands.sources[i] + offset, sizeof element);
      total = combine_scalars<Op>(total, Format::widen(element));
    }
    if (operands.divisor != 1) total /= operands.divisor;
    element = Format::narrow(total);
    for (int i = 0; i < operands.destination_count; ++i) {
      std::memcpy(operands.destinations[i] + offset, &element, sizeof element);
    }
  }
}

template <class Format>
ReduceFunction find_portable_op(ReduceOp op) {
  if constexpr (std::is_integral_v<decltype(Format::widen(0))>) {
    if (op == ReduceOp::bit_and) return reduce_portably<Format, ReduceOp::bit_and>;
    if (op == ReduceOp::bit_or) return reduce_portably<Format, ReduceOp::bit_or>;
    if (op == ReduceOp::bit_xor) return reduce_portably<Format, ReduceOp::bit_xor>;
  }
  if (op == ReduceOp::prod) return reduce_portably<Format, ReduceOp::prod>;
  if (op == ReduceOp::min) return reduce_portably<Format, ReduceOp::min>;
  if (op == ReduceOp::max) return reduce_portably<Format, ReduceOp::max>;
  return reduce_portably<Format, ReduceOp::sum>;
}

ReduceFunction find_portable(DataType type, ReduceOp op) {
  switch (type) {
    case DataType::int8: return find_portable_op<Unconverted<std::int8_t>>(op);
    case DataType::uint8: return find_portable_op<Unconverted<std::uint8_t>>(op);
    case DataType::int32: return find_portable_op<Unconverted<std::int32_t>>(op);
    case DataType::uint32: return find_portable_op<Unconverted<std::uint32_t>>(op);
    case DataType::int64: return find_portable_op<Unconverted<std::int64_t>>(op);
    case DataType::uint64: return find_portable_op<Unconverted<std::uint64_t>>(op);
    case DataType::float16: return find_portable_op<Converted<from_float16, to_float16>>(op);
    case DataType::bfloat16: return find_portable_op<Converted<from_bfloat16, to_bfloat16>>(op);
    case DataType::float32: return find_portable_op<Unconverted<float>>(op);
    case DataType::float64: return find_portable_op<Unconverted<double>>(op);
  }
  return nullptr;
}

}  // namespace

Target portable_target() { return {"portable", find_portable}; }

}  // namespace interlock::compute
