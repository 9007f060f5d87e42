// A slot of a cell: a chain of filters that reads entries of a tape, and adds its result to later entries.
#pragma once

#include "backward.h"
#include "forward.h"
#include "shelf.h"

namespace nasjax {

// One filter of a chain, without its arrays. Offsets are into an instruction's weights or statistics, or -1.
struct Link {
  Filter filter;
  Index kernel, scale, offset, statistics;
  // A factorized reduce: the second half of the outputs is one pixel further down and right.
  bool halves;
};

// The arrays of one instruction.
struct Slot {
  const Vector* x;
  const float* weights;
  // Where not null and not negative, these replace the batch's own statistics.
  const float* given;
  float* statistics;
};

class Chain {
 public:
  // `last` is the identity on the chain's result. A chain with no links is only that.
  Chain(Threads& threads, const std::vector<Link>& links, const Filter& last, const Slot& slot)
      : threads_(threads), links_(links), slot_(slot) {
    thread_local Scratch scratch;
    for (const Link& link : links) filters_.push_back(link.filter);
    filters_.push_back(last);
    // Every link's output has the result's shape. Two more of those hold cotangents.
    size_ = last.outputs * last.blocks() * last.output_plane();
    Vector* buffers = scratch.Reserve<Vector>((links.size() + 2) * size_);
    for (size_t n = 0; n < links.size() + 2; ++n) outputs_.push_back(buffers + n * size_);
    filters_[0].x = slot.x;
    for (size_t n = 0; n < links.size(); ++n) {
      filters_[n].kernel = At(slot.weights, links[n].kernel);
      Filter& next = filters_[n + 1];
      next.x = Output(n), next.statistics = At(slot.statistics, links[n].statistics);
      next.scale = At(slot.weights, links[n].scale), next.offset = At(slot.weights, links[n].offset);
    }
  }

  // With a ticket, the links' outputs go on the shelf.
  void AddTo(Vector* target, Ticket ticket) {
    for (size_t n = 0; n < links_.size(); ++n) {
      if (ticket && IsReadBack(n)) Hold(n, Shelf::Shared().Put(ticket, n, size_));
      float* moments = At(slot_.statistics, links_[n].statistics);
      Compute(n, IsGiven(n) ? nullptr : moments);
      if (IsGiven(n)) std::copy_n(slot_.given + links_[n].statistics, 2 * filters_[n].outputs, moments);
    }
    Forward(threads_, filters_.back(), target, target, nullptr);
  }

  // The slot's statistics are those that `AddTo` left. Adds to `to_x`, and writes `to_weights`.
  void PullBack(const Vector* to_target, Vector* to_x, float* to_weights, Ticket ticket) {
    const Index count = links_.size();
    for (Index n = 0; n < count; ++n) {
      if (IsReadBack(n) && !(ticket && Hold(n, Shelf::Shared().Take(ticket, n, size_)))) Compute(n, nullptr);
    }
    // With no norm at the end, the cotangent is already the last link's own.
    const bool ends_plain = count > 0 && links_.back().statistics < 0;
    std::vector<float> to_moments(2 * filters_.back().outputs), to_statistics(to_moments.size());
    const Vector* to_y = to_target;
    for (Index n = count - ends_plain; n >= 0; --n) {
      Cotangents from{n < count ? Output(n) : nullptr, to_y, nullptr, nullptr};
      Gradients to{n > 0 ? Output(count + n % 2) : to_x, n == 0, nullptr, to_statistics.data(), nullptr, nullptr};
      if (n > 0) to.scale = At(to_weights, links_[n - 1].scale), to.offset = At(to_weights, links_[n - 1].offset);
      if (n < count) to.kernel = At(to_weights, links_[n].kernel);
      if (n < count && links_[n].statistics >= 0 && !IsGiven(n)) {
        from.moments = slot_.statistics + links_[n].statistics, from.to_moments = to_moments.data();
      }
      if (n < count && links_[n].halves) {
        PullBackHalves(filters_[n], from, to);
      } else {
        Backward(filters_[n], from, to).Run(threads_);
      }
      to_y = to.x;
      to_moments.swap(to_statistics);
    }
  }

 private:
  template <typename T>
  static T* At(T* array, Index offset) {
    return offset < 0 ? nullptr : array + offset;
  }

  Vector* Output(Index n) const { return (Vector*)outputs_[n]; }

  // Nothing reads an average's result, if that ends the chain without a norm.
  bool IsReadBack(size_t n) const {
    return n + 1 < links_.size() || links_[n].statistics >= 0 || filters_[n].kind != kAverage;
  }

  // Whether there is a box, which then is the link's output.
  bool Hold(Index n, Shelf::Box box) {
    if (!box) return false;
    outputs_[n] = box->Reserve<Vector>(size_);
    filters_[n + 1].x = Output(n);
    held_.push_back(std::move(box));
    return true;
  }

  bool IsGiven(Index n) const {
    return slot_.given && links_[n].statistics >= 0 && slot_.given[links_[n].statistics + filters_[n].outputs] != -1;
  }

  // Calls `visit(half, its first output channel)`.
  template <typename Visit>
  static void ForHalves(const Filter& whole, Visit visit) {
    for (Index shift : {0, 1}) {
      const Index first = shift * (whole.outputs / 2);
      Filter half = whole;
      half.outputs = shift ? whole.outputs - first : whole.outputs / 2;
      half.rows.before = half.columns.before = -shift;
      half.kernel += first * whole.inputs;
      if (half.outputs > 0) visit(half, first);
    }
  }

  void Compute(Index n, float* moments) const {
    const Filter& f = filters_[n];
    if (!links_[n].halves) return Forward(threads_, f, nullptr, Output(n), moments);
    ForHalves(f, [&](const Filter& half, Index first) {
      std::vector<float> own(2 * half.outputs);
      Forward(threads_, half, nullptr, Output(n) + first * (size_ / f.outputs), own.data());
      for (Index row = 0; moments && row < 2; ++row) {
        std::copy_n(&own[row * half.outputs], half.outputs, moments + row * f.outputs + first);
      }
    });
  }

  // It is a chain's first link, so both halves add to the input's gradient.
  void PullBackHalves(const Filter& f, const Cotangents& from, const Gradients& to) const {
    ForHalves(f, [&](const Filter& half, Index first) {
      const Index start = first * (size_ / f.outputs);
      std::vector<float> moments, to_moments;
      for (Index row = 0; from.moments && row < 2; ++row) {
        const Index at = row * f.outputs + first;
        moments.insert(moments.end(), from.moments + at, from.moments + at + half.outputs);
        to_moments.insert(to_moments.end(), from.to_moments + at, from.to_moments + at + half.outputs);
      }
      Gradients own = to;
      own.kernel += first * f.inputs;
      const Cotangents part{from.y + start, from.to_y + start, from.moments ? moments.data() : nullptr,
                            to_moments.data()};
      Backward(half, part, own).Run(threads_);
    });
  }

  Threads& threads_;
  const std::vector<Link>& links_;
  const Slot slot_;
  std::vector<Filter> filters_;
  Index size_;
  std::vector<void*> outputs_;
  std::vector<Shelf::Box> held_;
};

}  // namespace nasjax
