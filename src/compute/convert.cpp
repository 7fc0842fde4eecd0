#include "compute/convert.hpp"

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "compute/half.hpp"

namespace interlock::compute {
namespace {

template <class T>
struct PlainElement {
  using Value = T;
  static Value load(const std::byte* data, std::size_t index) {
    T value;
    std::memcpy(&value, data + index * sizeof value, sizeof value);
    return value;
  }
  static void store(std::byte* data, std::size_t index, Value value) {
    std::memcpy(data + index * sizeof value, &value, sizeof value);
  }
};

template <float (*Widen)(std::uint16_t), std::uint16_t (*Narrow)(float)>
struct HalfElement {
  using Value = float;
  using Bits = PlainElement<std::uint16_t>;
  static Value load(const std::byte* data, std::size_t index) { return Widen(Bits::load(data, index)); }
  static void store(std::byte* data, std::size_t index, Value value) { Bits::store(data, index, Narrow(value)); }
};

template <class Body>
void with_element(DataType type, const Body& body) {
  switch (type) {
    case DataType::int8: return body(PlainElement<std::int8_t>{});
    case DataType::uint8: return body(PlainElement<std::uint8_t>{});
    case DataType::int32: return body(PlainElement<std::int32_t>{});
    case DataType::uint32: return body(PlainElement<std::uint32_t>{});
    case DataType::int64: return body(PlainElement<std::int64_t>{});
    case DataType::uint64: return body(PlainElement<std::uint64_t>{});
    case DataType::float16: return body(HalfElement<from_float16, to_float16>{});
    case DataType::bfloat16: return body(HalfElement<from_bfloat16, to_bfloat16>{});
    case DataType::float32: return body(PlainElement<float>{});
    case DataType::float64: return body(PlainElement<double>{});
  }
}

template <class To, class From>
To converted(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

template <class From, class To>
void convert_run(const std::byte* source, std::byte* destination, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    To::store(destination, i, converted<typename To::Value>(From::load(source, i)));
  }
}

template <class Element>
void subtract_run(const std::byte* left, const std::byte* right, std::byte* destination, std::size_t count) {
  using Value = typename Element::Value;
  for (std::size_t i = 0; i < count; ++i) {
    if constexpr (std::is_integral_v<Value>) {
      using Unsigned = std::make_unsigned_t<Value>;
      const auto difference =
          static_cast<Unsigned>(Element::load(left, i)) - static_cast<Unsigned>(Element::load(right, i));
      Element::store(destination, i, static_cast<Value>(difference));
    } else {
      Element::store(destination, i, Element::load(left, i) - Element::load(right, i));
    }
  }
}

}  // namespace

void convert(DataType from, const std::byte* source, DataType to, std::byte* destination, std::size_t count) {
  if (from == to) {
    std::memmove(destination, source, count * size_of(from));
    return;
  }
  with_element(from, [&](auto in) {
    with_element(to, [&](auto out) { convert_run<decltype(in), decltype(out)>(source, destination, count); });
  });
}

void subtract(DataType type, const std::byte* left, const std::byte* right, std::byte* destination, std::size_t count) {
  with_element(type, [&](auto element) { subtract_run<decltype(element)>(left, right, destination, count); });
}

}  // namespace interlock::compute
