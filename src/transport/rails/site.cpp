#include "transport/rails/site.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace interlock::transport {
namespace {

/// A rank that cannot open its rails says so here, so that the others do not wait for it.
struct SiteCard {
  Token random{};
  std::int32_t planes = 0;
  std::array<std::int32_t, 2> rails{};
  std::int32_t error_code = 0;
  std::array<char, 400> error{};
};

SiteCard open_drivers(Site& site) {
  SiteCard card{random_token()};
  try {
    site.settings = NetworkSettings::from_environment();
    site.planes.push_back({open_tcp_driver()});
    if (site.settings.use_libfabric) site.planes.push_back({open_fabric_driver()});
    for (const Plane& plane : site.planes) card.rails[card.planes++] = static_cast<int>(plane.driver->cards().size());
  } catch (const Error& error) {
    card.error_code = static_cast<int>(error.code());
    std::string_view(error.what()).copy(card.error.data(), card.error.size() - 1);
  }
  return card;
}

void check_site_cards(const std::vector<SiteCard>& cards) {
  for (int rank = 0; rank < std::ssize(cards); ++rank) {
    const SiteCard& card = cards[rank];
    if (card.error_code == 0) continue;
    fail(std::clamp(static_cast<ErrorCode>(card.error_code), ErrorCode::invalid_argument, ErrorCode::internal),
         "rank {} cannot use the network: {}", rank, std::string(card.error.data(), card.error.size()).c_str());
  }
  for (int rank = 0; rank < std::ssize(cards); ++rank) {
    if (cards[rank].planes != cards[0].planes)
      fail(ErrorCode::mismatch, "ranks 0 and {} differ in INTERLOCK_TRANSPORT", rank);
    for (const int rails : cards[rank].rails) {
      if (rails < 0 || rails > kMaxRails) fail(ErrorCode::mismatch, "rank {} claims {} rails", rank, rails);
    }
  }
}

}  // namespace

void open_site(Site& site, const Rendezvous& rendezvous) {
  const SiteCard mine = open_drivers(site);
  std::vector<SiteCard> cards(rendezvous.ranks);
  rendezvous.all_gather(&mine, cards.data(), sizeof mine);
  check_site_cards(cards);
  site.rank = rendezvous.rank;
  site.token = combine_tokens(rendezvous.secret, cards[0].random);

  for (std::size_t index = 0; index < site.planes.size(); ++index) {
    Plane& plane = site.planes[index];
    std::size_t most = 0;
    for (const SiteCard& card : cards) most = std::max<std::size_t>(most, card.rails[index]);
    std::vector<RailCard> padded = plane.driver->cards(), all(most * cards.size());
    padded.resize(most);
    rendezvous.all_gather(padded.data(), all.data(), most * sizeof(RailCard));
    for (std::size_t rank = 0; rank < cards.size(); ++rank) {
      plane.cards.emplace_back(&all[rank * most], &all[rank * most] + cards[rank].rails[index]);
      for (const RailCard& card : plane.cards.back()) plane.driver->introduce(card);
    }
  }
}

}  // namespace interlock::transport
