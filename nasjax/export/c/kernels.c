/// core
#include <string.h>

#ifdef __AVR__
#error "An AVR would copy the weights into its RAM. Use a core of 32 bits."
#endif

/* A fused multiply-add would round a feature otherwise than a core without one does. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
/* Unrolled loops would add 3 kB to the flash that was predicted. */
#pragma clang diagnostic ignored "-Wkeyword-macro"
#define for _Pragma("nounroll") for
#define while _Pragma("nounroll") while
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#endif

/* The dual multiply-add of a Cortex-M4, M7 or M33. The portable forms give the same bits. */
#if defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && defined(__ARMEL__) && defined(__GNUC__) && \
    defined(__OPTIMIZE__) && !defined(NASJAX_PORTABLE)
#define NJ_DSP 1
#else
#define NJ_DSP 0
#endif
#if NJ_DSP && !@NAME@_UNALIGNED
#pragma message "This build reads a byte at a time. For the speed that nasjax predicts, add -munaligned-access."
#endif
#if defined(__GNUC__)
#define NJ_ALIGNED __attribute__((aligned(4)))
#define NJ_INLINE static inline __attribute__((always_inline))
#define NJ_APART static __attribute__((noinline))
#else
#define NJ_ALIGNED
#define NJ_INLINE static inline
#define NJ_APART static
#endif

typedef struct nj_stage nj_stage;

/* One turn of a stage: `rows` rows from `first` on. Row 0 of its source would begin at `arena[origin]`. */
typedef struct {
  const nj_stage *stage, *source;
  int8_t *arena, *y;
  const int8_t *x, *other;
  int32_t origin, first, rows;
} nj_turn;

typedef void nj_taps(const int8_t *x, int8_t *y, const int32_t *run, const void *weights, const int32_t *numbers);

/* A kernel and its output. The buffer holds the last `kept` rows, with padding of the zero point around them. A filter's
   `numbers` are each channel's bias and multiplier, and its own zero point comes just before them. */
struct nj_stage {
  void (*kernel)(const nj_turn *);
  nj_taps *taps;
  const int8_t *weights, *table;
  const int32_t *numbers, *adding;
  int32_t buffer, scratch, stride, margin, filled;
  uint16_t source, other, added, height, width, channels, top, bottom, kept, tile;
  int16_t above, left;
  uint16_t down, across, words, chunk;
  uint8_t step, dilation, pooled_rows, pooled_columns;
  int8_t zero, lowest;
};

/* A stage's progress: its finished rows, and those that have left its buffer. */
typedef struct {
  uint16_t done, gone;
} nj_counter;

NJ_INLINE int8_t nj_saturated(int32_t value) {
#if NJ_DSP
  __asm__("ssat %0, #8, %0" : "+r"(value));
  return (int8_t)value;
#else
  return (int8_t)(value < -128 ? -128 : value > 127 ? 127 : value);
#endif
}

/* The multiplier counts in 2^-32. */
NJ_INLINE int8_t nj_scaled(int32_t sum, int32_t multiplier, int32_t zero) {
#if NJ_DSP
  __asm__("smmlar %0, %0, %1, %2" : "+r"(sum) : "r"(multiplier), "r"(zero));
  return nj_saturated(sum);
#else
  return nj_saturated((int32_t)(((int64_t)sum * multiplier + 0x80000000LL) >> 32) + zero);
#endif
}

/* `to` may overlap `from`, if it comes first. */
NJ_APART void nj_move(int8_t *to, const int8_t *from, int32_t count) {
#if NJ_DSP && @NAME@_UNALIGNED
  for (; count >= 8; count -= 8) {
    uint32_t one, other;
    __asm__ volatile("ldr %0, [%2], #4\n ldr %1, [%2], #4\n str %0, [%3], #4\n str %1, [%3], #4"
                     : "=&r"(one), "=&r"(other), "+r"(from), "+r"(to)
                     :
                     : "memory");
  }
#endif
  while (count-- > 0) *to++ = *(const volatile int8_t *)from++;
}

NJ_APART void nj_fill(int8_t *to, int8_t value, int32_t count) {
#if NJ_DSP && @NAME@_UNALIGNED
  for (; count >= 8; count -= 8) {
    __asm__ volatile("str %1, [%0], #4\n str %1, [%0], #4" : "+r"(to) : "r"((uint8_t)value * 0x01010101u) : "memory");
  }
#endif
  while (count-- > 0) *(volatile int8_t *)to++ = value;
}

/* What follows a kernel, in place: a ReLU that saturation has not done, an activation, and an addition. */
NJ_APART void nj_finish(const nj_stage *s, int8_t *y, const int8_t *added) {
  int8_t *const end = y + s->width * s->channels;
  int8_t *at;
  if (s->lowest > -128) {
    for (at = y; at != end; ++at) *at = *at < s->lowest ? s->lowest : *at;
  }
  if (s->table) {
    const int8_t *const table = s->table + 128;
    for (at = y; at != end; ++at) *at = table[*at];
  }
  if (s->adding) {
    const int32_t factor = s->adding[0], other = s->adding[1], offset = s->adding[2], lowest = s->adding[3];
    for (at = y; at != end; ++at) {
      const int32_t sum = (*at * factor + *added++ * other + offset) >> 16;
      *at = nj_saturated(sum < lowest ? lowest : sum);
    }
  }
}

/* Where a row of a stage's output begins in the arena. */
NJ_INLINE int32_t nj_row(const nj_stage *s, const nj_counter *counter, int32_t row) {
  return s->buffer + s->margin + (s->top + row - counter->gone) * s->stride;
}

NJ_APART void nj_take_turn(const nj_stage *stages, nj_counter *counters, int index, int8_t *arena) {
  const nj_stage *const s = stages + index;
  nj_counter *const counter = counters + index;
  int8_t *const buffer = arena + s->buffer;
  const int32_t first = counter->done, rows = s->height - first < s->tile ? s->height - first : s->tile;
  const int32_t below = first + rows == s->height ? s->bottom : 0, gone = s->top + first + rows + below - s->kept;
  int32_t row;
  nj_turn turn;
  if (first == 0) nj_fill(buffer, s->zero, s->filled);
  if (gone > 0) {
    nj_move(buffer, buffer + (gone - counter->gone) * s->stride, (s->top + first - gone) * s->stride);
    nj_fill(buffer + (s->kept - below) * s->stride, s->zero, below * s->stride);
    counter->gone = (uint16_t)gone;
  }
  counter->done = (uint16_t)(first + rows);
  turn.stage = s, turn.source = stages + s->source, turn.arena = arena, turn.first = first, turn.rows = rows;
  turn.origin = nj_row(turn.source, counters + s->source, 0);
  /* A pooling checks its bounds, and finds its own rows. */
  turn.x = s->words == 0 && s->down > 0
               ? arena
               : arena + (turn.origin + (first * s->pooled_rows * s->step - s->above) * turn.source->stride -
                          s->left * turn.source->channels);
  turn.other = s->other ? arena + nj_row(stages + s->other, counters + s->other, stages[s->other].height > 1 ? first : 0)
                        : arena;
  turn.y = arena + nj_row(s, counter, first);
  s->kernel(&turn);
  for (row = 0; (s->table || s->adding || s->lowest > -128) && row < rows; ++row) {
    const int32_t added = s->adding ? nj_row(stages + s->added, counters + s->added, first + row) : 0;
    nj_finish(s, turn.y + row * s->stride, arena + added);
  }
}

/// pixels
static void nj_pixels(const nj_turn *t) {
  const nj_stage *const s = t->stage;
  const int32_t channels = s->channels, count = s->width * channels;
  int32_t row, channel, at;
  for (row = 0; row < t->rows; ++row) {
    const uint8_t *const x = (const uint8_t *)t->x + row * count;
    int8_t *const y = t->y + row * s->stride;
    for (channel = 0; channel < channels; ++channel) {
      const int32_t offset = s->numbers[2 * channel], factor = s->numbers[2 * channel + 1];
      for (at = channel; at < count; at += channels) y[at] = nj_saturated((x[at] * factor + offset) >> 12);
    }
  }
}

/// copy
static void nj_copy(const nj_turn *t) {
  const nj_stage *const s = t->stage;
  const int32_t count = s->width * s->channels, is_one_run = s->stride == count && t->source->stride == count;
  int32_t row;
  for (row = 0; row < (is_one_run ? 1 : t->rows); ++row) {
    nj_move(t->y + row * s->stride, t->x + row * t->source->stride, is_one_run ? t->rows * count : count);
  }
}

/// join
static void nj_join(const nj_turn *t) {
  const nj_stage *const s = t->stage;
  const int32_t some = t->source->channels, others = s->channels - some;
  int32_t row, column;
  for (row = 0; row < t->rows; ++row) {
    for (column = 0; column < s->width; ++column) {
      int8_t *const y = t->y + row * s->stride + column * s->channels;
      nj_move(y, t->x + row * t->source->stride + column * some, some);
      nj_move(y + some, t->other + row * s->numbers[0] + column * others, others);
    }
  }
}

/// gate
static void nj_gate(const nj_turn *t) {
  const nj_stage *const s = t->stage;
  const int32_t channels = s->channels, count = s->width * channels;
  const int32_t multiplier = s->numbers[0], x_zero = t->source->zero, zero = s->numbers[2];
  int32_t row, channel, at;
  for (row = 0; row < t->rows; ++row) {
    const int8_t *const x = t->x + row * t->source->stride;
    int8_t *const y = t->y + row * s->stride;
    for (channel = 0; channel < channels; ++channel) {
      const int32_t share = t->other[channel] - s->numbers[1];
      for (at = channel; at < count; at += channels) y[at] = nj_scaled((x[at] - x_zero) * share, multiplier, zero);
    }
  }
}

/// average
static void nj_average(const nj_turn *t) {
  const nj_stage *const s = t->stage;
  const int32_t channels = s->channels, count = t->source->width * channels;
  int32_t *const sums = (int32_t *)(void *)(t->y + ((channels + 3) & ~3));
  int32_t row, channel, at;
  for (channel = 0; channel < channels; ++channel) {
    int32_t sum = t->first ? sums[channel] : s->numbers[0];
    for (row = 0; row < t->rows; ++row) {
      const int8_t *const x = t->x + row * t->source->stride;
      for (at = channel; at < count; at += channels) sum += x[at];
    }
    sums[channel] = sum;
    if (t->first + t->rows == s->height) {
      t->y[channel] = nj_saturated((int32_t)(((int64_t)sum * s->numbers[1] + 0x800000) >> 24) + s->zero);
    }
  }
}

/// pool
/* The maximum or the mean of the pixels inside the image. A window with none gives zero, which pads. */
static void nj_pool(const nj_turn *t) {
  const nj_stage *const s = t->stage, *const from = t->source;
  const int32_t channels = s->channels, stride = from->stride, is_mean = s->numbers[0];
  int32_t row, column, channel;
  for (row = 0; row < t->rows; ++row) {
    const int32_t top = (t->first + row) * s->step - s->above, low = top < 0 ? 0 : top;
    const int32_t down = (top + s->down < from->height ? top + s->down : from->height) - low;
    for (column = 0; column < s->width; ++column) {
      const int32_t left = column * s->step - s->left, first = left < 0 ? 0 : left;
      const int32_t across = (left + s->across < from->width ? left + s->across : from->width) - first;
      int8_t *const y = t->y + row * s->stride + column * channels;
      if (down <= 0 || across <= 0) {
        nj_fill(y, from->zero, channels);
        continue;
      }
      for (channel = 0; channel < channels; ++channel) {
        const int8_t *const x = t->arena + (t->origin + low * stride + first * channels + channel);
        const uint32_t count = (uint32_t)(down * across);
        int32_t most = -128, sum = 0, line, at;
        for (line = 0; line < down * stride; line += stride) {
          for (at = line; at < line + across * channels; at += channels) {
            most = x[at] > most ? x[at] : most;
            sum += x[at];
          }
        }
        y[channel] = (int8_t)(is_mean ? (int32_t)(((uint32_t)(2 * sum) + 257 * count) / (2 * count)) - 128 : most);
      }
    }
  }
}

/// widening
#if NJ_DSP
NJ_INLINE int32_t nj_word(const int8_t *from) {
#if @NAME@_UNALIGNED
  int32_t word;
  __builtin_memcpy(&word, from, 4);
  return word;
#else
  const uint8_t *const bytes = (const uint8_t *)from;
  return (int32_t)(bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (uint32_t)bytes[3] << 24);
#endif
}

/* Bytes 0 and 2 of a word as two halves, and bytes 1 and 3. */
NJ_INLINE void nj_halves(const int8_t *from, int32_t *even, int32_t *odd) {
  const int32_t word = nj_word(from);
  __asm__("sxtb16 %0, %2\n sxtb16 %1, %2, ror #8" : "=&r"(*even), "=r"(*odd) : "r"(word));
}
#endif

/// dense
/* Four pixels' inputs are laid side by side, with the dual multiply-add in 16 bits, so that each weight is read once for all four. */
NJ_APART void nj_widen(const int8_t *const *from, int32_t offset, int32_t words, int32_t *columns) {
  const int8_t *a = from[0] + offset, *b = from[1] + offset, *c = from[2] + offset, *d = from[3] + offset;
#if NJ_DSP
  for (; words > 0; --words, a += 4, b += 4, c += 4, d += 4, columns += 8) {
    nj_halves(a, columns, columns + 4), nj_halves(b, columns + 1, columns + 5);
    nj_halves(c, columns + 2, columns + 6), nj_halves(d, columns + 3, columns + 7);
  }
#else
  int8_t *to = (int8_t *)columns;
  for (words *= 4; words > 0; --words, to += 8) to[0] = *a++, to[1] = *b++, to[2] = *c++, to[3] = *d++;
#endif
}

/* No two widened inputs look like this word. It ends the columns, so that their loop needs no register for a count. */
#define NJ_END 0x40000000
#define NJ_LOAD "ldmia %[x]!, {r8, r10, r11, r12}\n"
#define NJ_FOUR(weights)                                                        \
  "smlad %[a], r8, " weights ", %[a]\n smlad %[b], r10, " weights ", %[b]\n" \
  "smlad %[c], r11, " weights ", %[c]\n smlad %[d], r12, " weights ", %[d]\n" NJ_LOAD
#define NJ_WORD \
  "ldr %[odd], [%[w]], #4\n sxtb16 %[even], %[odd]\n sxtb16 %[odd], %[odd], ror #8\n" NJ_FOUR("%[even]") NJ_FOUR("%[odd]")

/* Adds `words` of each output channel's products to its bias, or to its `sums`. The last such call rounds them. */
NJ_INLINE const int8_t *nj_channels(const nj_stage *s, const int8_t *w, const int32_t *columns, int32_t words,
                                    int32_t *sums, int8_t *const *to, int is_first, int is_last, int pooled) {
  const int32_t *numbers = s->numbers;
  const int32_t channels = s->channels, zero = numbers[-1];
  int8_t *const y0 = to[0], *const y1 = to[1], *const y2 = to[2], *const y3 = to[3];
  int32_t channel;
  for (channel = 0; channel < channels; ++channel, numbers += 2) {
    int32_t a = numbers[0], b = a, c = a, d = a;
    if (!is_first) a = sums[4 * channel], b = sums[4 * channel + 1], c = sums[4 * channel + 2], d = sums[4 * channel + 3];
#if NJ_DSP
    {
      const int32_t *x = columns;
      int32_t even, odd = words;
      __asm__ volatile(NJ_LOAD "lsrs %[odd], %[odd], #1\n bcc 3f\n" NJ_WORD "beq 4f\n 3:\n" NJ_WORD NJ_WORD
                       "cmp r8, #0x40000000\n bne 3b\n 4:"
                       : [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [x] "+r"(x), [w] "+r"(w),
                         [even] "=&r"(even), [odd] "+r"(odd)
                       :
                       : "r8", "r10", "r11", "r12", "cc", "memory");
    }
#else
    {
      const int8_t *x = (const int8_t *)columns;
      for (; x != (const int8_t *)(columns + 8 * words); x += 8) {
        const int32_t weight = *w++;
        a += weight * x[0], b += weight * x[1], c += weight * x[2], d += weight * x[3];
      }
    }
#endif
    if (!is_last) {
      sums[4 * channel] = a, sums[4 * channel + 1] = b, sums[4 * channel + 2] = c, sums[4 * channel + 3] = d;
    } else if (pooled == 1) {
      const int32_t multiplier = numbers[1];
      y0[channel] = nj_scaled(a, multiplier, zero), y1[channel] = nj_scaled(b, multiplier, zero);
      y2[channel] = nj_scaled(c, multiplier, zero), y3[channel] = nj_scaled(d, multiplier, zero);
    } else {
      /* Rounding keeps the order, so the maximum comes first. */
      a = a > b ? a : b, c = c > d ? c : d;
      if (pooled == 2) y2[channel] = nj_scaled(c, numbers[1], zero);
      y0[channel] = nj_scaled(pooled == 4 && c > a ? c : a, numbers[1], zero);
    }
  }
  return w;
}

NJ_APART void nj_all_at_once(const nj_stage *s, const int32_t *columns, int8_t *const *to) {
  nj_channels(s, s->weights, columns, s->chunk, 0, to, 1, 1, 1);
}

NJ_APART const int8_t *nj_a_chunk(const nj_stage *s, const int8_t *w, int32_t *columns, int32_t words,
                                  int8_t *const *to, int is_last) {
  return nj_channels(s, w, columns, words, columns + 8 * s->chunk + 4, to, w == s->weights, is_last,
                     s->pooled_rows * s->pooled_columns);
}

static void nj_dense(const nj_turn *t) {
  const nj_stage *const s = t->stage;
  const int32_t down = t->source->stride, across = t->source->channels, total = s->down * s->across * s->words;
  const int32_t pooled = s->pooled_rows * s->pooled_columns, to_next = s->pooled_columns * s->step * across;
  int32_t *const columns = (int32_t *)(void *)(t->arena + s->scratch);
  int32_t left = t->rows * s->width, column = 0;
  const int8_t *x = t->x;
  int8_t *y = t->y;
  while (left > 0) {
    const int8_t *from[4], *w = s->weights;
    int8_t *to[4];
    int32_t place, done, line = 0, segment = 0, word = 0;
    /* Past the last pixel, that one is computed again. */
    for (place = 0; place < 4; place += pooled) {
      from[place] = x, to[place] = y;
      if (--left <= 0) continue;
      x += to_next, y += s->channels;
      if (++column == s->width) {
        x += s->pooled_rows * s->step * down - column * to_next, y += s->stride - column * s->channels, column = 0;
      }
    }
    if (pooled > 1) {
      if (pooled == 4) from[2] = from[0] + s->step * across, to[2] = to[0];
      from[1] = from[0] + s->step * down, from[3] = from[2] + s->step * down, to[1] = to[0], to[3] = to[2];
    }
    for (done = 0; done < total; done += s->chunk) {
      const int32_t words = total - done < s->chunk ? total - done : s->chunk;
      int32_t filled, run;
      for (filled = 0; filled < words; filled += run) {
        run = s->words - word < words - filled ? s->words - word : words - filled;
        nj_widen(from, (line * down + segment * across) * s->dilation + 4 * word, run, columns + 8 * filled);
        if ((word += run) < s->words) continue;
        word = 0;
        if (++segment == s->across) segment = 0, ++line;
      }
      columns[8 * words] = NJ_END;
      if (words == total && pooled == 1) {
        nj_all_at_once(s, columns, to);
      } else {
        w = nj_a_chunk(s, w, columns, words, to, done + words == total);
      }
    }
  }
}

/// depthwise
/* A pattern of taps has a function of its own, which filters four channels along a run of pixels. `run` holds their
   count, the steps between them in x and y, and the zero point. */
#define NJ_TAPS(name, pairs)                                                                                      \
  static void name(const int8_t *x, int8_t *y, const int32_t *run, const void *weights, const int32_t *numbers) { \
    int32_t count;                                                                                                \
    for (count = run[0];; x += run[1], y += run[2]) {                                                             \
      const int8_t *w = (const int8_t *)weights;                                                                  \
      int32_t sums[4] = {numbers[0], numbers[2], numbers[4], numbers[6]};                                         \
      pairs {                                                                                                     \
        const int32_t zero = run[3];                                                                              \
        y[0] = nj_scaled(sums[0], numbers[1], zero), y[1] = nj_scaled(sums[1], numbers[3], zero);                 \
        y[2] = nj_scaled(sums[2], numbers[5], zero), y[3] = nj_scaled(sums[3], numbers[7], zero);                 \
      }                                                                                                           \
      if (--count == 0) return;                                                                                   \
    }                                                                                                             \
  }

#if NJ_DSP
#define NJ_PAIR(one, other)                                                                                     \
  {                                                                                                             \
    int32_t p = nj_word(x + (one)), q = nj_word(x + (other)), r, s, t;                                          \
    __asm__ volatile("pkhbt %[r], %[p], %[q], lsl #16\n pkhtb %[q], %[q], %[p], asr #16\n"                      \
                     "ldrd %[s], %[t], [%[w]], #8\n sxtb16 %[p], %[r]\n smlad %[a], %[p], %[s], %[a]\n"         \
                     "sxtb16 %[p], %[r], ror #8\n smlad %[b], %[p], %[t], %[b]\n"                               \
                     "ldrd %[s], %[t], [%[w]], #8\n sxtb16 %[p], %[q]\n smlad %[c], %[p], %[s], %[c]\n"         \
                     "sxtb16 %[p], %[q], ror #8\n smlad %[d], %[p], %[t], %[d]"                                 \
                     : [a] "+r"(sums[0]), [b] "+r"(sums[1]), [c] "+r"(sums[2]), [d] "+r"(sums[3]), [w] "+r"(w),  \
                       [p] "+r"(p), [q] "+r"(q), [r] "=&r"(r), [s] "=&r"(s), [t] "=&r"(t)                       \
                     :                                                                                          \
                     : "memory");                                                                               \
  }
#else
NJ_APART void nj_pair(int32_t *sums, const int8_t *p, const int8_t *q, const int8_t *w) {
  sums[0] += p[0] * w[0] + q[0] * w[2], sums[1] += p[1] * w[1] + q[1] * w[3];
  sums[2] += p[2] * w[4] + q[2] * w[6], sums[3] += p[3] * w[5] + q[3] * w[7];
}
#define NJ_PAIR(one, other) nj_pair(sums, x + (one), x + (other), w), w += 8;
#endif

static void nj_depthwise(const nj_turn *t) {
  const nj_stage *const s = t->stage;
  const int32_t channels = s->channels, down = s->step * t->source->stride, is_upright = s->width == 1;
  const int8_t *weights = s->weights;
  const int32_t *numbers = s->numbers;
  int32_t run[4], first, row;
  run[0] = is_upright ? t->rows : s->width, run[1] = is_upright ? down : s->step * channels;
  run[2] = is_upright ? s->stride : channels, run[3] = numbers[-1];
  for (first = 0; first < channels; first += 4, weights += 4 * s->words, numbers += 8) {
    /* The last four may overlap those before. */
    const int32_t channel = first + 4 > channels ? channels - 4 : first;
#if NJ_DSP
    int32_t *const filter = (int32_t *)(void *)(t->arena + s->scratch);
    for (row = 0; row < s->words; ++row) nj_halves(weights + 4 * row, filter + 2 * row, filter + 2 * row + 1);
#else
    const int8_t *const filter = weights;
#endif
    for (row = 0; row < (is_upright ? 1 : t->rows); ++row) {
      s->taps(t->x + row * down + channel, t->y + row * s->stride + channel, run, filter, numbers);
    }
  }
}
