// The reductions' rules, restated one element at a time with no code from src/compute.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "interlock/types.hpp"

namespace interlock::reference {

struct HalfLayout {
  int fraction_bits;
  int bias;
  unsigned infinity() const { return 0x7FFFU >> fraction_bits << fraction_bits; }
};

inline HalfLayout layout_of(DataType type) {
  return type == DataType::float16 ? HalfLayout{10, 15} : HalfLayout{7, 127};
}

inline float decode(HalfLayout layout, unsigned bits) {
  const unsigned magnitude = bits & 0x7FFF;
  const int exponent = magnitude >> layout.fraction_bits;
  const int fraction = magnitude % (1U << layout.fraction_bits) + (exponent != 0 ? 1 << layout.fraction_bits : 0);
  float value = std::ldexp(fraction, std::max(exponent, 1) - layout.bias - layout.fraction_bits);
  if (magnitude >= layout.infinity()) value = magnitude == layout.infinity() ? INFINITY : NAN;
  return bits & 0x8000 ? -value : value;
}

inline unsigned encode(HalfLayout layout, double value) {
  if (std::isnan(value)) return layout.infinity() | 1U << (layout.fraction_bits - 1);
  const unsigned sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(value)) return sign | layout.infinity();
  const int exponent = std::max(value == 0 ? -1000 : std::ilogb(value), 1 - layout.bias);
  const unsigned steps = std::nearbyint(std::ldexp(std::abs(value), layout.fraction_bits - exponent));
  return sign | std::min(layout.infinity(), ((exponent + layout.bias - 1) << layout.fraction_bits) + steps);
}

template <class T, class Decode>
T fold_floats(ReduceOp op, const std::vector<std::uint64_t>& elements, int divisor, Decode value_of) {
  T total = value_of(elements[0]);
  for (std::size_t i = 1; i < elements.size(); ++i) {
    const T next = value_of(elements[i]);
    if (std::isnan(total) || std::isnan(next))
      total = NAN;
    else if (op == ReduceOp::sum)
      total += next;
    else if (op == ReduceOp::prod)
      total *= next;
    else if (total == 0 && next == 0)
      total = std::signbit(next) == (op == ReduceOp::min) ? next : total;
    else
      total = op == ReduceOp::min ? std::min(total, next) : std::max(total, next);
  }
  return std::isnan(total) ? NAN : total / divisor;
}

inline std::uint64_t fold_integers(DataType type, ReduceOp op, const std::vector<std::uint64_t>& elements,
                                   int divisor) {
  const int unused_bits = 64 - 8 * size_of(type);
  const bool is_signed = type == DataType::int8 || type == DataType::int32 || type == DataType::int64;
  const auto value_of = [&](std::uint64_t bits) {
    bits <<= unused_bits;
    return is_signed ? __int128{static_cast<std::int64_t>(bits) >> unused_bits} : __int128{bits >> unused_bits};
  };
  std::uint64_t total = elements[0];
  for (std::size_t i = 1; i < elements.size(); ++i) {
    const std::uint64_t next = elements[i];
    if (op == ReduceOp::sum) total += next;
    if (op == ReduceOp::prod) total *= next;
    if (op == ReduceOp::min && value_of(next) < value_of(total)) total = next;
    if (op == ReduceOp::max && value_of(next) > value_of(total)) total = next;
    if (op == ReduceOp::bit_and) total &= next;
    if (op == ReduceOp::bit_or) total |= next;
    if (op == ReduceOp::bit_xor) total ^= next;
  }
  return value_of(total) / divisor;
}

/// Elements and the result are bit patterns in the low bytes of a word.
inline std::uint64_t fold(DataType type, ReduceOp op, const std::vector<std::uint64_t>& elements, int divisor) {
  if (elements.size() == 1 && divisor == 1) return elements[0];
  if (!is_floating(type)) return fold_integers(type, op, elements, divisor);
  if (type == DataType::float64) {
    const auto value_of = [](std::uint64_t bits) { return std::bit_cast<double>(bits); };
    return std::bit_cast<std::uint64_t>(fold_floats<double>(op, elements, divisor, value_of));
  }
  if (type == DataType::float32) {
    const auto value_of = [](std::uint32_t bits) { return std::bit_cast<float>(bits); };
    return std::bit_cast<std::uint32_t>(fold_floats<float>(op, elements, divisor, value_of));
  }
  const auto value_of = [&](unsigned bits) { return decode(layout_of(type), bits); };
  return encode(layout_of(type), fold_floats<float>(op, elements, divisor, value_of));
}

}  // namespace interlock::reference
