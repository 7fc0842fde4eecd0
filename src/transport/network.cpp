#include "transport/network.hpp"

#include "support/error.hpp"

namespace interlock::transport {

std::unique_ptr<Network> open_network(const Rendezvous&, std::span<const int>, NetworkEvents) {
  fail(ErrorCode::unsupported, "this build cannot run across hosts");
}

}  // namespace interlock::transport
