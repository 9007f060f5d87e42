// Outputs that a forward pass keeps for its backward pass. What is not here is computed again, to the same bits.
//
// They are not arrays of XLA's, whose temporary memory is sized for the largest cell and paged in anew at each dispatch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <random>

#include "vectors.h"

namespace nasjax {

// Names one run of one instruction. None is zero.
using Ticket = uint32_t;

class Shelf {
 public:
  // Whoever holds one has it alone.
  using Box = std::shared_ptr<Scratch>;

  static Shelf& Shared() {
    static Shelf* const shelf = new Shelf;
    return *shelf;
  }

  Ticket NewTicket() {
    const std::lock_guard lock(mutex_);
    return ++ticket_ ? ticket_ : ++ticket_;
  }

  // For a link's output of so many vectors, or null if the shelf is full.
  Box Put(Ticket ticket, Index link, Index size) {
    const std::lock_guard lock(mutex_);
    const auto is_spare = [&](const Place& place) { return !place.ticket && place.size == size && place.is_idle(); };
    auto found = std::find_if(places_.rbegin(), places_.rend(), is_spare);
    ++now_;
    if (found == places_.rend()) {
      // These are of an earlier network, or of a pass whose gradient nobody asked for.
      const auto is_stale = [&](const Place& place) { return now_ - place.used > kStale; };
      places_.erase(std::remove_if(places_.begin(), places_.end(), is_stale), places_.end());
      Index total = size;
      for (const Place& place : places_) total += place.size;
      if (total * Index{sizeof(Vector)} > kMostBytes) return nullptr;
      places_.push_back({std::make_shared<Scratch>(), size, 0, 0, 0});
      found = places_.rbegin();
    }
    found->ticket = ticket, found->link = link, found->used = now_;
    return found->box;
  }

  // Null if it was never put here, or is gone.
  Box Take(Ticket ticket, Index link, Index size) {
    const std::lock_guard lock(mutex_);
    for (Place& place : places_) {
      if (place.ticket != ticket || place.link != link || place.size != size) continue;
      place.ticket = 0;
      return place.box;
    }
    return nullptr;
  }

 private:
  static constexpr Index kMostBytes = Index{512} << 20, kStale = 4096;

  struct Place {
    Box box;
    Index size, link, used;
    Ticket ticket;

    bool is_idle() const { return box.use_count() == 1; }
  };

  std::mutex mutex_;
  std::vector<Place> places_;
  Index now_ = 0;
  // So that a ticket from another process names nothing here.
  Ticket ticket_ = std::random_device()();
};

}  // namespace nasjax
