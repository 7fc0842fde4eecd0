#include "algorithms/host_ring.hpp"

#include <algorithm>
#include <map>

#include "support/error.hpp"

namespace interlock::builtin {

HostRing::HostRing(KernelBuilder& k, const Layout& layout) : k_(k), width_(layout.ranks) {
  if (!layout.hosts.empty() && std::ssize(layout.hosts) != layout.ranks) {
    reject("hosts are given for {} ranks, but there are {}", layout.hosts.size(), layout.ranks);
  }
  std::map<int, int> numbers;
  for (int rank = 0; rank < layout.ranks; ++rank) {
    const int host = numbers.try_emplace(layout.hosts.empty() ? 0 : layout.hosts[rank], host_count()).first->second;
    if (host == host_count()) members_.emplace_back();
    host_of_.push_back(host);
    place_of_.push_back(static_cast<int>(members_[host].size()));
    members_[host].push_back(rank);
    lanes_.push_back(k.lane(rank));
  }
  for (const std::vector<int>& members : members_) width_ = std::min<int>(width_, members.size());
}

std::vector<int> HostRing::carriers() const {
  std::vector<int> ranks;
  for (const std::vector<int>& members : members_) ranks.insert(ranks.end(), members.begin(), members.begin() + width_);
  return ranks;
}

int HostRing::carrier(const Trip& trip, int host) const {
  const std::vector<int>& members = members_[(host + host_count()) % host_count()];
  return members[place_of_[trip.owner] % members.size()];
}

void HostRing::travel(const std::vector<Trip>& trips, int first_hop, const Visit& visit) const {
  // Trips go in waves narrow enough that no rank carries two at a step.
  std::map<int, std::map<int, std::vector<Trip>>> waves;
  for (const Trip& trip : trips) {
    if (trip.owner < 0 || trip.owner >= std::ssize(lanes_))
      reject("root {} is not one of {} ranks", trip.owner, lanes_.size());
    waves[place_of_[trip.owner] / width_][host_of_[trip.owner]].push_back(trip);
  }
  for (const auto& [wave, by_home] : waves) {
    for (int step = 0; step < host_count(); ++step) {
      for (const auto& [home, together] : by_home) visit(step, (home + first_hop + step) % host_count(), together);
    }
  }
}

Region HostRing::sum_within(int host, const Trip& trip, Region result) {
  const int rank = carrier(trip, host);
  Region sum = trip.from;
  for (const int member : members_[host]) {
    if (member == rank) continue;
    lanes_[rank].recv(member, {.add = sum, .store = result});
    sum = result;
  }
  return sum;
}

void HostRing::sum(const std::vector<Trip>& trips) {
  const bool needs_scratch = host_count() > 1 && host_count() < std::ssize(lanes_);
  const Region partial = needs_scratch ? k_.scratch("partial", 1)[0] : Region{};
  travel(trips, 1, [&](int step, int host, const std::vector<Trip>& together) {
    for (const Trip& trip : together) {
      for (const int member : members_[host]) {
        if (member != carrier(trip, host)) lanes_[member].send(carrier(trip, host), trip.from);
      }
    }
    for (const Trip& trip : together) {
      LaneBuilder& lane = lanes_[carrier(trip, host)];
      const Region sum = sum_within(host, trip, host_count() == 1 ? trip.to : partial);
      if (host_count() == 1) {
        if (sum != trip.to) lane.copy(sum, trip.to);
      } else if (step == 0) {
        lane.send(carrier(trip, host + 1), sum);
      } else if (step < host_count() - 1) {
        lane.recv(carrier(trip, host - 1), {.add = sum, .forward = carrier(trip, host + 1)});
      } else {
        lane.recv(carrier(trip, host - 1), {.add = sum, .store = trip.to});
      }
    }
  });
}

void HostRing::spread(const std::vector<Trip>& trips) {
  travel(trips, 0, [&](int step, int host, const std::vector<Trip>& together) {
    for (const Trip& trip : together) {
      LaneBuilder& lane = lanes_[carrier(trip, host)];
      std::optional<Peer> next;
      if (step < host_count() - 1) next = carrier(trip, host + 1);
      if (step > 0) lane.recv(carrier(trip, host - 1), {.store = trip.to, .forward = next});
      if (step == 0 && next) lane.send(*next, trip.from);
      for (const int member : members_[host]) {
        if (member != lane.rank()) lane.send(member, step == 0 ? trip.from : trip.to);
      }
      if (step == 0 && trip.from != trip.to) lane.copy(trip.from, trip.to);
    }
    for (const Trip& trip : together) {
      for (const int member : members_[host]) {
        if (member != carrier(trip, host)) lanes_[member].recv(carrier(trip, host), {.store = trip.to});
      }
    }
  });
}

}  // namespace interlock::builtin
