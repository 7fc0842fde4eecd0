#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "interlock/export.h"

namespace interlock {

enum class DataType : std::uint8_t { int8, uint8, int32, uint32, int64, uint64, float16, bfloat16, float32, float64 };

/// `avg` is the sum divided by the rank count; integers round toward zero. The bitwise operators take integers only.
enum class ReduceOp : std::uint8_t { sum, prod, min, max, avg, bit_and, bit_or, bit_xor };

enum class Collective : std::uint8_t {
  all_reduce,
  reduce_scatter,
  all_gather,
  broadcast,
  reduce,
  gather,
  scatter,
  all_to_all,
  barrier,
  permute,  ///< Each rank's output is one other rank's input; see CollectiveSpec::sources.
};

/// How a FIFO shows that a message has arrived.
enum class Protocol : std::uint8_t { simple, ll, ll128 };

/// Typed arithmetic, for a `matmul` or for a `reduce` that does not use the launch's type and operator.
/// Such kernels fix the chunk at one byte, and their operands' lengths may differ with their types.
struct Arithmetic {
  enum class Function : std::uint8_t { add, subtract, multiply, min, max, cast, matmul };
  Function function = Function::add;
  DataType source = DataType::float32;
  DataType result = DataType::float32;
  /// matmul: writes[0] (m x n) = reads[0] (m x k) times reads[1] (k x n), plus reads[2] (m x n) if there is one.
  /// Each operand is rows of consecutive elements: a range, or a box of one dimension.
  std::int64_t m = 0, n = 0, k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  friend bool operator==(const Arithmetic&, const Arithmetic&) = default;
};

namespace detail {
inline constexpr std::uint8_t kTypeBytes[] = {1, 1, 4, 4, 8, 8, 2, 2, 4, 8};
}  // namespace detail

constexpr std::size_t size_of(DataType type) { return detail::kTypeBytes[static_cast<int>(type)]; }
constexpr bool is_floating(DataType type) { return type >= DataType::float16; }
constexpr bool is_bitwise(ReduceOp op) { return op >= ReduceOp::bit_and; }

constexpr bool reduces(Collective c) {
  return c == Collective::all_reduce || c == Collective::reduce_scatter || c == Collective::reduce;
}
constexpr bool has_root(Collective c) { return c >= Collective::broadcast && c <= Collective::scatter; }

/// A collective's buffers are made of equal blocks: one, or one for each rank.
constexpr int input_blocks(Collective c, int ranks) {
  return c == Collective::reduce_scatter || c == Collective::scatter || c == Collective::all_to_all ? ranks : 1;
}
constexpr int output_blocks(Collective c, int ranks) {
  return c == Collective::all_gather || c == Collective::gather || c == Collective::all_to_all ? ranks : 1;
}

/// Whether `rank` contributes an input, and whether it receives an output.
constexpr bool has_input(Collective c, int rank, int root) {
  return c != Collective::barrier && (rank == root || (c != Collective::broadcast && c != Collective::scatter));
}
constexpr bool has_output(Collective c, int rank, int root) {
  return c != Collective::barrier && (rank == root || (c != Collective::reduce && c != Collective::gather));
}

INTERLOCK_API std::string_view name_of(DataType type);
INTERLOCK_API std::string_view name_of(ReduceOp op);
INTERLOCK_API std::string_view name_of(Collective collective);
INTERLOCK_API std::string_view name_of(Protocol protocol);

/// These take the usual spellings in any case (`fp32`, `float`; `AllReduce`) and throw Error on any other.
INTERLOCK_API DataType parse_data_type(std::string_view name);
INTERLOCK_API ReduceOp parse_reduce_op(std::string_view name);
INTERLOCK_API Collective parse_collective(std::string_view name);
INTERLOCK_API Protocol parse_protocol(std::string_view name);

/// The library's version, such as "0.1.0".
INTERLOCK_API std::string_view version();

}  // namespace interlock
