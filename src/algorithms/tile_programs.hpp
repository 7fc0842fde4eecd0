// What the built-in tile programs share. Each is in kernels/NAME.cpp, and uses the public API alone.
#pragma once

#include "interlock/algorithms.hpp"
#include "interlock/tile_builtins.hpp"

namespace interlock::builtin {

/// A program with its tiles set and the parameters `a` and `b` declared.
struct MatmulParts {
  MatmulParts(const std::string& name, const tile::BuiltinOptions& options, Source source = Source::here());

  /// Declares the parameter, if the options ask for one.
  std::optional<tile::Tensor> bias(Source source = Source::here());
  /// The bias on rank 0 and zeros elsewhere, so that a sum over ranks holds it once.
  std::optional<tile::Tensor> bias_on_first_rank(Source source = Source::here());

  tile::Program program;
  tile::Index m, k, n;
  tile::Tensor a, b;
  DataType result_type;
  bool has_bias;
};

tile::Program matmul_program(const tile::BuiltinOptions& options);
tile::Program matmul_add_program(const tile::BuiltinOptions& options);
tile::Program matmul_all_reduce_program(const tile::BuiltinOptions& options);
tile::Program matmul_reduce_scatter_program(const tile::BuiltinOptions& options);
tile::Program all_gather_matmul_program(const tile::BuiltinOptions& options);

/// The program of this name, lowered for tile::builtin_example().
Kernel example_kernel(std::string_view name, const Layout& layout);

}  // namespace interlock::builtin
