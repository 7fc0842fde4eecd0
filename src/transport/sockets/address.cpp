#include "transport/sockets/address.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "support/error.hpp"

namespace interlock::transport {

Address Address::from(const sockaddr* address) {
  Address result;
  if (address != nullptr && address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    result = {4, 32, ntohs(v4->sin_port)};
    std::memcpy(result.bytes.data(), &v4->sin_addr, sizeof v4->sin_addr);
  } else if (address != nullptr && address->sa_family == AF_INET6) {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
    result = {6, 128, ntohs(v6->sin6_port)};
    std::memcpy(result.bytes.data(), &v6->sin6_addr, sizeof v6->sin6_addr);
  }
  return result;
}

std::optional<Address> Address::parse(const std::string& text) {
  if (Address v4{4, 32}; ::inet_pton(AF_INET, text.c_str(), v4.bytes.data()) == 1) return v4;
  if (Address v6{6, 128}; ::inet_pton(AF_INET6, text.c_str(), v6.bytes.data()) == 1) return v6;
  return std::nullopt;
}

socklen_t Address::write_to(sockaddr_storage& storage) const {
  storage = {};
  if (version == 4) {
    sockaddr_in v4{AF_INET, htons(port)};
    std::memcpy(&v4.sin_addr, bytes.data(), sizeof v4.sin_addr);
    std::memcpy(&storage, &v4, sizeof v4);
    return sizeof v4;
  }
  sockaddr_in6 v6{AF_INET6, htons(port)};
  std::memcpy(&v6.sin6_addr, bytes.data(), sizeof v6.sin6_addr);
  std::memcpy(&storage, &v6, sizeof v6);
  return sizeof v6;
}

bool Address::subnet_holds(const Address& other) const {
  if (version == 0 || version != other.version) return false;
  for (int bit = 0; bit < std::min<int>(prefix_bits, 128); ++bit) {
    if (((bytes[bit / 8] ^ other.bytes[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

bool Address::is_loopback() const {
  constexpr std::array<std::uint8_t, 16> kLoopback6{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
  return version == 4 ? bytes[0] == 127 : bytes == kLoopback6;
}

bool Address::is_link_local() const { return version == 6 && bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }

std::string Address::ip_text() const {
  char text[INET6_ADDRSTRLEN] = {};
  ::inet_ntop(version == 4 ? AF_INET : AF_INET6, bytes.data(), text, sizeof text);
  return text;
}

std::string Address::text() const {
  return version == 4 ? fmt::format("{}:{}", ip_text(), port) : fmt::format("[{}]:{}", ip_text(), port);
}

std::vector<Address> resolve(const std::string& host, std::uint16_t port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status = ::getaddrinfo(host.c_str(), nullptr, &hints, &found); status != 0) {
    reject("cannot find the address of host '{}': {}", host, ::gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Address address = Address::from(entry->ai_addr);
    address.port = port;
    const auto same = [&](const Address& other) { return other.same_ip(address); };
    if (address && std::none_of(addresses.begin(), addresses.end(), same)) addresses.push_back(address);
  }
  return addresses;
}

}  // namespace interlock::transport
