// Runs any kernel on a communicator.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "interlock/call.hpp"
#include "interlock/prove.hpp"

namespace interlock {

namespace runtime {
class Context;
struct Launchable;
}  // namespace runtime

struct LoadOptions {
  /// Run a kernel that is not proved. One that is out of bounds is never run.
  bool force = false;
  /// Put an unreadable page before and after each scratch buffer; see ScratchView.
  bool guard_scratch = false;
};

struct Launch {
  /// This rank's address of each input and output, in the order of Kernel::buffers, scratch left out.
  std::span<void* const> buffers;
  /// Elements in one block, for a kernel that declares a collective; it need not divide into the chunks. Otherwise
  /// elements in one chunk. Ignored where the kernel fixes its chunk size.
  std::size_t count = 0;
  DataType type = DataType::float32;
  ReduceOp op = ReduceOp::sum;
  Buffers mode = Buffers::ordinary;
  Protocol protocol = Protocol::simple;
  int threads = 1;  ///< Threads that take ready lanes, the caller among them.
};

/// One scratch buffer on this rank. The kernel may use `bytes`, which lie within `mapping`.
struct ScratchView {
  std::string name;
  std::span<std::byte> bytes;
  std::span<std::byte> mapping;
};

/// A program with its scratch, semaphores and channels. Valid until its communicator is destroyed.
class INTERLOCK_API LoadedKernel {
 public:
  /// Collective: runs the program's next kernel.
  void launch(const Launch& launch) const;
  const Report& report() const;
  /// Whether it reaches peers' input or output, and so needs Buffers::shared.
  bool direct() const;
  /// For tools that poison or inspect scratch. Peers may be writing it unless a barrier says otherwise.
  std::vector<ScratchView> scratch() const;

 private:
  friend class Communicator;
  LoadedKernel(std::shared_ptr<runtime::Context> context, std::shared_ptr<runtime::Launchable> program);
  std::shared_ptr<runtime::Context> context_;
  std::shared_ptr<runtime::Launchable> program_;
};

}  // namespace interlock
