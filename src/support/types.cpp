#include "interlock/types.hpp"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "support/error.hpp"
#include "support/text.hpp"

namespace interlock {
namespace {

constexpr std::string_view kTypeNames[] = {"int8",   "uint8",   "int32",    "uint32",  "int64",
                                           "uint64", "float16", "bfloat16", "float32", "float64"};
constexpr std::string_view kOperatorNames[] = {"sum", "prod", "min", "max", "avg", "bit_and", "bit_or", "bit_xor"};
constexpr std::string_view kCollectiveNames[] = {"all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce",
                                                 "gather",     "scatter",        "all_to_all", "barrier",   "permute"};
constexpr std::string_view kProtocolNames[] = {"Simple", "LL", "LL128"};

constexpr std::pair<std::string_view, std::string_view> kOtherSpellings[] = {
    {"i8", "int8"},        {"char", "int8"},     {"u8", "uint8"},     {"byte", "uint8"},    {"i32", "int32"},
    {"int", "int32"},      {"u32", "uint32"},    {"i64", "int64"},    {"long", "int64"},    {"u64", "uint64"},
    {"fp16", "float16"},   {"f16", "float16"},   {"half", "float16"}, {"bf16", "bfloat16"}, {"fp32", "float32"},
    {"f32", "float32"},    {"float", "float32"}, {"fp64", "float64"}, {"f64", "float64"},   {"double", "float64"},
    {"add", "sum"},        {"product", "prod"},  {"average", "avg"},  {"mean", "avg"},      {"and", "bitand"},
    {"band", "bitand"},    {"or", "bitor"},      {"bor", "bitor"},    {"xor", "bitxor"},    {"bxor", "bitxor"},
    {"bcast", "broadcast"}};

std::string plain_spelling(std::string_view name) {
  std::string plain = lowercase(trim(name));
  std::erase_if(plain, [](char c) { return c == '_' || c == '-' || c == ' '; });
  return plain;
}

template <class Enum>
Enum parse_name(std::string_view name, std::span<const std::string_view> names, std::string_view what) {
  std::string wanted = plain_spelling(name);
  for (const auto& [other, usual] : kOtherSpellings) {
    if (wanted == other) wanted = usual;
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (plain_spelling(names[i]) == wanted) return static_cast<Enum>(i);
  }
  reject("unknown {} '{}'; {}", what, name, suggest(name, names));
}

template <class Enum>
std::string_view name_in(std::span<const std::string_view> names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names[index] : "unknown";
}

}  // namespace

std::string_view name_of(DataType type) { return name_in(kTypeNames, type); }
std::string_view name_of(ReduceOp op) { return name_in(kOperatorNames, op); }
std::string_view name_of(Collective collective) { return name_in(kCollectiveNames, collective); }
std::string_view name_of(Protocol protocol) { return name_in(kProtocolNames, protocol); }

DataType parse_data_type(std::string_view name) { return parse_name<DataType>(name, kTypeNames, "type"); }
ReduceOp parse_reduce_op(std::string_view name) { return parse_name<ReduceOp>(name, kOperatorNames, "operator"); }
Collective parse_collective(std::string_view name) {
  return parse_name<Collective>(name, kCollectiveNames, "collective");
}
Protocol parse_protocol(std::string_view name) { return parse_name<Protocol>(name, kProtocolNames, "protocol"); }

std::string_view version() { return INTERLOCK_VERSION; }

}  // namespace interlock
