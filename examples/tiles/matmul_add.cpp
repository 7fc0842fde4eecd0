// Runs out = matmul(a, b) + c three times, and prints 256, 257 and 258. An argument names a folder to trace into.
#include <cstdio>
#include <interlock/tile_runner.hpp>
#include <interlock/trace.hpp>
#include <vector>

int main(int argc, char** argv) try {
  using interlock::DataType;
  namespace tile = interlock::tile;

  if (argc > 1) interlock::start_trace(argv[1], {.format = interlock::TraceFormat::pypto});

  tile::Program program("matmul_add");
  const tile::Index m = program.dynamic("m");
  const tile::Tensor a = program.input("a", {m, 256}, DataType::int8);
  const tile::Tensor b = program.input("b", {256, 256}, DataType::int8);
  const tile::Tensor c = program.input("c", {m, 256}, DataType::int32);
  const tile::Tensor out = program.output("out", {m, 256}, DataType::int32);
  program.set_matrix_tiles({32, 32, 32});
  program.set_vector_tiles({32, 32});
  out.assign(tile::matmul(a, b) + c);

  tile::Runner runner(program);
  const std::vector<std::int8_t> ones(256 * 256, 1);
  std::vector<std::int32_t> result(256 * 256);
  for (int launch = 0; launch < 3; ++launch) {
    const std::vector<std::int32_t> addend(256 * 256, launch);
    runner.run({{ones.data(), {256, 256}, DataType::int8},
                {ones.data(), {256, 256}, DataType::int8},
                {addend.data(), {256, 256}, DataType::int32},
                {result.data(), {256, 256}, DataType::int32}});
    std::printf("%d\n", result.back());
  }
} catch (const interlock::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
