#include "algorithms/tile_programs.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

namespace interlock {
namespace {

constexpr std::string_view kTileProgramNames[] = {"matmul", "matmul_add", "matmul_all_reduce", "matmul_reduce_scatter",
                                                  "all_gather_matmul"};
constexpr tile::Program (*kTilePrograms[])(const tile::BuiltinOptions&) = {
    builtin::matmul_program, builtin::matmul_add_program, builtin::matmul_all_reduce_program,
    builtin::matmul_reduce_scatter_program, builtin::all_gather_matmul_program};

std::size_t tile_program_index(std::string_view name) {
  const auto* found = std::find(std::begin(kTileProgramNames), std::end(kTileProgramNames), name);
  if (found == std::end(kTileProgramNames)) {
    reject("no built-in tile program is named '{}'; {}", name, suggest(name, kTileProgramNames));
  }
  return found - std::begin(kTileProgramNames);
}

}  // namespace

builtin::MatmulParts::MatmulParts(const std::string& name, const tile::BuiltinOptions& options, Source source)
    : program(name),
      m(program.dynamic("m")),
      k(program.dynamic("k")),
      n(program.dynamic("n")),
      a(program.input("a", {m, k}, options.type, source)),
      b(program.input("b", {k, n}, options.type, source)),
      result_type(is_floating(options.type) ? DataType::float32 : DataType::int32),
      has_bias(options.bias) {
  program.set_matrix_tiles(options.tiles, source);
  program.set_vector_tiles({options.tiles.m, options.tiles.n}, source);
}

std::optional<tile::Tensor> builtin::MatmulParts::bias(Source source) {
  return has_bias ? std::optional(program.input("bias", {n}, result_type, source)) : std::nullopt;
}

std::optional<tile::Tensor> builtin::MatmulParts::bias_on_first_rank(Source source) {
  const auto given = bias(source);
  if (!given) return std::nullopt;
  const tile::Tensor share = program.scratch("bias_share", {n}, result_type, source);
  program.when(
      equal(program.rank(), 0),
      [&] {
        share.assign({*given, source});
      },
      source);
  program.when(
      program.rank(),
      [&] {
        share.assign({0, source});
      },
      source);
  return share;
}

Kernel builtin::example_kernel(std::string_view name, const Layout& layout) {
  const tile::BuiltinExample example = tile::builtin_example(name, layout.ranks);
  return tile::builtin_program(name, example.options).lower(layout.ranks, example.sizes).kernel;
}

std::span<const std::string_view> tile::builtin_names() { return kTileProgramNames; }

tile::Program tile::builtin_program(std::string_view name, const BuiltinOptions& options) {
  return kTilePrograms[tile_program_index(name)](options);
}

tile::BuiltinExample tile::builtin_example(std::string_view name, int ranks) {
  tile_program_index(name);
  constexpr std::int64_t side = 256;
  const auto share = static_cast<std::int64_t>(ceil_div(side, std::max(ranks, 1)));
  std::int64_t m = side;
  if (name == "matmul_reduce_scatter") m = share * ranks;
  if (name == "all_gather_matmul") m = share;
  return {{DataType::int8, {32, 32, 32}}, {m, side, side}};
}

}  // namespace interlock
