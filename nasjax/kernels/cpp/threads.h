// Dividing items among XLA's threads. An item writes only its own results, so the division changes none.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <new>
#include <thread>

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

namespace nasjax {

class Threads {
 public:
  explicit Threads(xla::ffi::ThreadPool pool) : pool_(pool) {}

  // `cycles` is about what all the items take. The caller works too, and never waits for a thread that has not begun.
  void ForEach(Index items, Index cycles, std::function<void(Index)> work) {
    const Index threads = std::max<Index>(std::min<Index>({pool_.num_threads(), items, cycles / kCyclesToWake}), 1);
    auto job = std::make_shared<Job>(items, Ceiling(items, kTurns * threads), std::move(work));
    for (Index helper = 1; helper < threads; ++helper) pool_.Schedule([job] { job->Help(); });
    job->Help();
    while (job->finished.load() < items) std::this_thread::yield();
    if (job->out_of_memory) throw std::bad_alloc();
  }

 private:
  static constexpr Index kCyclesToWake = 30000, kTurns = 8;

  struct Job {
    Job(Index items, Index chunk, std::function<void(Index)> work)
        : items(items), chunk(chunk), work(std::move(work)) {}

    void Help() {
      for (Index first; (first = next.fetch_add(chunk)) < items;) {
        const Index end = std::min(first + chunk, items);
        try {
          for (Index item = first; item < end; ++item) work(item);
        } catch (const std::bad_alloc&) {
          out_of_memory = true;
        }
        finished += end - first;
      }
    }

    const Index items, chunk;
    const std::function<void(Index)> work;
    std::atomic<Index> next{0}, finished{0};
    std::atomic<bool> out_of_memory{false};
  };

  xla::ffi::ThreadPool pool_;
};

}  // namespace nasjax
