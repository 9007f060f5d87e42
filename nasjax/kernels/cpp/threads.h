// Dividing items among XLA's threads. An item writes only its own results, so the division changes none.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <thread>

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

namespace nasjax {

// How many of the host's threads are each training a network of their own.
inline std::atomic<int> sharers{0};

// For one call from XLA. Its helpers stay until that ends, and each begins every job at the same share of the items.
// So none needs waking again, and each finds the examples of its last job in its own cache.
class Threads {
 public:
  explicit Threads(xla::ffi::ThreadPool pool) : pool_(pool) {}
  Threads(const Threads&) = delete;
  ~Threads() { board_->is_closed = true; }

  // `cycles` is about what all the items take. The caller works too, and never waits for a thread that has not begun.
  void ForEach(Index items, Index cycles, std::function<void(Index)> work) {
    const Index wanted = std::min<Index>({pool_.num_threads() / std::max(sharers.load(), 1), items, cycles / kCyclesToWake});
    for (; threads_ < wanted; ++threads_) pool_.Schedule([board = board_, own = threads_] { board->Attend(own); });
    const auto job = std::make_shared<Job>(items, threads_, std::move(work));
    if (threads_ > 1) board_->Post(job);
    job->Help(0);
    while (job->finished.load() < items) std::this_thread::yield();
    if (job->out_of_memory) throw std::bad_alloc();
  }

 private:
  static constexpr Index kCyclesToWake = 30000, kTurns = 16;

  struct Job {
    struct alignas(64) Share {
      std::atomic<Index> taken{0};
    };

    Job(Index items, Index threads, std::function<void(Index)> work)
        : items(items), chunk(Ceiling(items, kTurns * threads)), work(std::move(work)), shares(threads) {}

    // With its own share, and then with what is left of the others'.
    void Help(Index own) {
      const Index count = shares.size();
      Index done = 0;
      for (Index turn = 0; turn < count; ++turn) {
        const Index share = (own + turn) % count, begin = items * share / count, end = items * (share + 1) / count;
        for (Index first; (first = begin + shares[share].taken.fetch_add(chunk)) < end;) {
          const Index last = std::min(first + chunk, end);
          try {
            for (Index item = first; item < last; ++item) work(item);
          } catch (const std::bad_alloc&) {
            out_of_memory = true;
          }
          done += last - first;
        }
      }
      finished += done;
    }

    const Index items, chunk;
    const std::function<void(Index)> work;
    std::vector<Share> shares;
    std::atomic<Index> finished{0};
    std::atomic<bool> out_of_memory{false};
  };

  struct Board {
    void Post(std::shared_ptr<Job> next) {
      const std::lock_guard lock(mutex);
      job = std::move(next);
      ++posted;
    }

    void Attend(Index own) {
      for (Index seen = 0; !is_closed; std::this_thread::yield()) {
        std::unique_lock lock(mutex, std::defer_lock);
        if (posted == seen || !lock.try_lock()) continue;
        const std::shared_ptr<Job> latest = job;
        seen = posted;
        lock.unlock();
        latest->Help(own);
      }
    }

    std::mutex mutex;
    std::shared_ptr<Job> job;
    std::atomic<Index> posted{0};
    std::atomic<bool> is_closed{false};
  };

  xla::ffi::ThreadPool pool_;
  const std::shared_ptr<Board> board_ = std::make_shared<Board>();
  Index threads_ = 1;
};

}  // namespace nasjax
