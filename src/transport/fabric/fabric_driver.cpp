#include "support/error.hpp"
#include "transport/rails/driver.hpp"

namespace interlock::transport {

std::unique_ptr<Driver> open_fabric_driver() { fail(ErrorCode::unsupported, "this build has no libfabric support"); }

}  // namespace interlock::transport
