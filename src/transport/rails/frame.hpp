// What travels on a link after the handshake: frames, each a header and `bytes` of payload.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <vector>

namespace interlock::transport {

inline constexpr std::uint32_t kMaxNoticeBytes = 4096;
inline constexpr std::uint32_t kMaxSlots = 1 << 16;
inline constexpr std::uint64_t kMaxSlotBytes = std::uint64_t{1} << 31;
inline constexpr std::uint64_t kMaxChannelBytes = std::uint64_t{1} << 32;

/// Ends that disagree on a channel's shape get different channels, never one another's bytes.
struct ChannelId {
  std::uint64_t key = 0;
  std::uint32_t slots = 0;
  std::uint32_t slot_bytes = 0;
  friend auto operator<=>(const ChannelId&, const ChannelId&) = default;
};

constexpr bool is_valid_shape(std::uint64_t slots, std::uint64_t slot_bytes) {
  return slots >= 1 && slots <= kMaxSlots && slot_bytes <= kMaxSlotBytes && slots * slot_bytes <= kMaxChannelBytes;
}

/// Every kind may arrive twice, or late, on any link.
enum class FrameKind : std::uint8_t {
  stripe = 1,  ///< Bytes `offset` on of message `sequence` of `channel`.
  credit,      ///< The receiver has consumed `sequence` messages of `channel`.
  notice,      ///< Notice number `sequence`.
  heartbeat,   ///< Carries only the acknowledgement.
  farewell,    ///< The sender is closing on purpose.
};

struct FrameHeader {
  FrameKind kind = FrameKind::heartbeat;
  std::uint8_t wants_ack = 0;  ///< Acknowledge at once, not with the next frame.
  std::uint16_t unused = 0;
  std::uint32_t bytes = 0;
  std::uint64_t acknowledged = 0;  ///< Bytes of whole frames that the sender has taken from this link.
  ChannelId channel;
  std::uint64_t sequence = 0;
  std::uint64_t stamp = 0;
  std::uint32_t message_bytes = 0;
  std::uint32_t offset = 0;
};
static_assert(sizeof(FrameHeader) == 56);

struct Frame {
  FrameHeader header;
  const std::byte* payload = nullptr;
  std::shared_ptr<const std::vector<std::byte>> owned_payload;  ///< A stripe's stays in its channel's slot instead.
};

/// Throws Error unless the header's lengths and offsets are consistent and within the limits.
void check_frame(const FrameHeader& header);

[[noreturn]] void reject_frame(const char* fault);

}  // namespace interlock::transport
