#pragma once

#include "helpers/run.hpp"
#include "interlock/communicator.hpp"

namespace interlock::testing {

inline void on_ranks(int ranks, const std::function<void(Communicator&)>& body) {
  const UniqueId id = UniqueId::create_local();
  in_processes(ranks, [&](int rank) {
    Communicator communicator(id, rank, ranks, {.timeout = kDeadline / 2});
    body(communicator);
  });
}

}  // namespace interlock::testing
