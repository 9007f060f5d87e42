// The calls that run one cell's instructions on a tape, in place. `tape.py` describes their operands.
#pragma once

#include "chain.h"
#include "checks.h"

namespace nasjax {

using Instructions = ffi::Buffer<ffi::S32>;
using Tickets = ffi::Buffer<ffi::U32>;

class Program {
 public:
  // `settings` is the batch, the entries that an instruction reads and writes, and then each link: its chain, its
  // window, its kernel's stored side, the four offsets of a `Link`, and whether it is in halves.
  Program(Threads& threads, Numbers settings, Instructions instructions, const Shape& read, const Shape& written,
          Array weights, Array given, Array statistics)
      : threads_(threads), read_(read), written_(written), instructions_(instructions.typed_data()) {
    constexpr size_t kHead = 3, kLink = 1 + kWindowNumbers + 6;
    Require(settings.size() >= kHead && (settings.size() - kHead) % kLink == 0, "number of settings");
    batch_ = settings[0], reads_ = settings[1], writes_ = settings[2];
    Require(read.size() == 6 && written.size() == 6 && ShapeOf(weights).size() == 2 && ShapeOf(statistics).size() == 2,
            "rank");
    for (const Shape& tape : {read, written}) Require(tape[2] == Ceiling(batch_, kLanes) && tape[5] == kLanes, "tape");
    count_ = ShapeOf(statistics)[0], weight_count_ = ShapeOf(weights)[1], statistics_count_ = ShapeOf(statistics)[1];
    Require(ShapeOf(instructions) == Shape{count_, 3} && ShapeOf(weights)[0] == count_, "number of instructions");
    weights_ = weights.typed_data(), statistics_ = statistics.typed_data();
    given_ = Optional(given, ShapeOf(statistics), "given statistics");
    constexpr int32_t kIdentity[kWindowNumbers] = {kAverage, 1, 1, 1, 1, 0, 0, 0};
    last_ = BareFilter(kIdentity, batch_, writes_ * written[1], written[3], written[4]);
    for (size_t at = kHead; at < settings.size(); at += kLink) AddLink(&settings[at]);
  }

  Index count() const { return count_; }
  Index weight_count() const { return weight_count_; }

  // Calls `visit(chain, source, target)` with offsets into the tapes, unless the instruction is inactive.
  template <typename Visit>
  void With(Index row, const Vector* tape, Visit visit) const {
    const Index choice = instructions_[3 * row], source = instructions_[3 * row + 1],
                target = instructions_[3 * row + 2];
    if (choice < 0) return;
    static const std::vector<Link> kNoLinks;
    const std::vector<Link>& links = size_t(choice) < chains_.size() ? chains_[choice] : kNoLinks;
    Require(0 <= source && source + reads_ <= read_[0] && 0 <= target && target + writes_ <= written_[0], "entry");
    Require(!links.empty() || reads_ * EntrySize(read_) == writes_ * EntrySize(written_), "identity");
    const Slot slot{tape + source * EntrySize(read_), weights_ + row * weight_count_,
                    given_ ? given_ + row * statistics_count_ : nullptr, statistics_ + row * statistics_count_};
    Chain chain(threads_, links, last_, slot);
    visit(chain, source * EntrySize(read_), target * EntrySize(written_));
  }

 private:
  static Index EntrySize(const Shape& tape) { return tape[1] * tape[2] * tape[3] * tape[4]; }

  void AddLink(const int32_t* numbers) {
    Require(0 <= numbers[0] && numbers[0] < 256, "chain");
    chains_.resize(std::max<size_t>(chains_.size(), numbers[0] + 1));
    std::vector<Link>& links = chains_[numbers[0]];
    Filter f = links.empty() ? BareFilter(numbers + 1, batch_, reads_ * read_[1], read_[3], read_[4])
                             : BareFilter(numbers + 1, batch_, last_.outputs, written_[3], written_[4]);
    const int32_t* rest = numbers + 1 + kWindowNumbers;
    f.rows.stored = f.columns.stored = rest[0];
    if (f.kind == kDense) f.outputs = last_.outputs;
    const Link link{f, rest[1], rest[2], rest[3], rest[4], rest[5] != 0};
    Require(f.outputs == last_.outputs && f.rows.outputs() == written_[3] && f.columns.outputs() == written_[4],
            "link");
    Require(rest[0] >= std::max(f.rows.taps, f.columns.taps) && (link.kernel >= 0) == (f.weight_count() > 0), "kernel");
    Require(link.kernel + f.weight_count() <= weight_count_, "offset of a kernel");
    for (Index offset : {link.scale, link.offset}) Require(offset < 0 || offset + f.outputs <= weight_count_, "norm");
    Require(link.statistics < 0 || link.statistics + 2 * f.outputs <= statistics_count_, "offset of statistics");
    Require(!link.halves || (links.empty() && f.kind == kDense && rest[0] == 1), "factorized reduce");
    links.push_back(link);
  }

  Threads& threads_;
  const Shape read_, written_;
  const int32_t* instructions_;
  Index batch_, reads_, writes_, count_, weight_count_, statistics_count_;
  const float *weights_, *given_;
  float* statistics_;
  Filter last_;
  std::vector<std::vector<Link>> chains_;
};

// `other` is the tape that is read, or absent if that is `tape` itself. `updated` is the same memory as `tape`.
// With `tickets`, one for each instruction, the links' outputs are kept for the backward call.
inline void TapeForward(Threads& threads, Numbers settings, Instructions instructions, Array weights, Array given,
                        Array other, Array tape, Result updated, Result statistics, ffi::Result<Tickets> tickets) {
  Require(Needed(*updated, ShapeOf(tape), "tape") == tape.typed_data(), "alias");
  const Array& read = other.element_count() > 0 ? other : tape;
  const Program program(threads, settings, instructions, ShapeOf(read), ShapeOf(tape), weights, given, *statistics);
  const bool keeps = tickets->element_count() > 0;
  Require(!keeps || ShapeOf(*tickets) == Shape{program.count()}, "number of tickets");
  std::fill_n(statistics->typed_data(), statistics->element_count(), 0.f);
  for (Index row = 0; row < program.count(); ++row) {
    const Ticket ticket = keeps ? tickets->typed_data()[row] = Shelf::Shared().NewTicket() : 0;
    program.With(row, (const Vector*)read.typed_data(), [&](Chain& chain, Index, Index target) {
      chain.AddTo((Vector*)updated->typed_data() + target, ticket);
    });
  }
}

// `to_other` is the cotangent of the tape that was written, or absent if that is `read`. `updated` is `to_read`.
inline void TapeBackward(Threads& threads, Numbers settings, Instructions instructions, Array weights, Array given,
                         Array statistics, Array read, Array to_other, Array to_read, Tickets tickets, Result updated,
                         Result to_weights) {
  Require(Needed(*updated, ShapeOf(read), "tape") == Needed(to_read, ShapeOf(read), "cotangent"), "alias");
  Require(ShapeOf(*to_weights) == ShapeOf(weights), "gradient of the weights");
  const Array& to_written = to_other.element_count() > 0 ? to_other : to_read;
  const Program program(threads, settings, instructions, ShapeOf(read), ShapeOf(to_written), weights, given,
                        statistics);
  Require(ShapeOf(tickets) == Shape{program.count()}, "number of tickets");
  std::fill_n(to_weights->typed_data(), to_weights->element_count(), 0.f);
  for (Index row = program.count() - 1; row >= 0; --row) {
    program.With(row, (const Vector*)read.typed_data(), [&](Chain& chain, Index source, Index target) {
      chain.PullBack((const Vector*)to_written.typed_data() + target, (Vector*)updated->typed_data() + source,
                     to_weights->typed_data() + row * program.weight_count(), tickets.typed_data()[row]);
    });
  }
}

}  // namespace nasjax
