/// distance
#define NJ_FAR 1e30f

/* A channel's lowest and highest sample, as keys. */
typedef struct {
  int32_t lowest, highest;
} nj_range;

#if NJ_SOUND
NJ_INLINE int32_t nj_key(const int16_t *sample) { return *sample; }
NJ_INLINE float nj_value(int32_t key) { return (float)key * (1.f / 32768); }
#else
/* A float's key has its order. What is not finite lies beyond all that is, whatever the compiler assumes of floats. */
NJ_INLINE int32_t nj_key(const float *sample) {
  int32_t bits;
  memcpy(&bits, sample, 4);
  return bits ^ (int32_t)((uint32_t)(bits >> 31) >> 1);
}

NJ_INLINE float nj_value(int32_t key) {
  float value;
  key ^= (int32_t)((uint32_t)(key >> 31) >> 1);
  memcpy(&value, &key, 4);
  return value;
}
#endif

NJ_INLINE void nj_empty(nj_range *range) { range->lowest = 0x7fffffff, range->highest = -0x7fffffff - 1; }

NJ_APART void nj_extend(nj_range *range, const @name@_input_t *in, int32_t steps) {
  int32_t lowest = range->lowest, highest = range->highest, at = steps * @NAME@_INPUT_CHANNELS;
  while ((at -= @NAME@_INPUT_CHANNELS) >= 0) {
    const int32_t key = nj_key(in + at);
    lowest = key < lowest ? key : lowest, highest = key > highest ? key : highest;
  }
  range->lowest = lowest, range->highest = highest;
}

/* The larger of a distance and that of one channel's level and swing. */
NJ_APART float nj_further(float distance, const nj_range *range, int channel) {
  const float *const bounds = nj_familiar + 4 * channel;
  float lowest, highest, term;
  /* Beyond 2^100, so that no sum of two overflows. */
  if (range->highest >= 0x71800000 || range->lowest < -0x71800000) return NJ_FAR;
  lowest = nj_value(range->lowest), highest = nj_value(range->highest);
  term = ((lowest + highest) * 0.5f - bounds[0]) * bounds[1];
  if (term < 0) term = -term;
  if (term > distance) distance = term;
  if ((term = bounds[2] / (highest - lowest + 1e-30f)) > distance) distance = term;
  if ((term = (highest - lowest) * bounds[3]) > distance) distance = term;
  return distance < NJ_FAR ? distance : NJ_FAR;
}

float @name@_distance(const @name@_input_t *example) {
  float distance = 0;
  int channel;
  for (channel = 0; channel < @NAME@_INPUT_CHANNELS; ++channel) {
    nj_range range;
    nj_empty(&range);
    nj_extend(&range, example + channel, @NAME@_INPUT_STEPS);
    distance = nj_further(distance, &range, channel);
  }
  return distance;
}

/* Runs the layers on the arena's features. Where the signal is unfamiliar, no class has any probability. */
NJ_APART int nj_judged(int8_t *arena, float *outputs, int is_far) {
  const int best = nj_outputs(nj_layers(arena), outputs);
#ifdef @NAME@_THRESHOLD
  if (is_far) nj_fill((int8_t *)outputs, 0, @NAME@_OUTPUTS * sizeof *outputs);
  return best;
#else
  return is_far ? @NAME@_NONE : best;
#endif
}

int @name@_run(void *arena, float *outputs) {
  const @name@_input_t *const in = @name@_input(arena);
  const int is_far = @name@_distance(in) > @NAME@_MOST_DISTANCE;
  float *const scratch = (float *)(void *)((int8_t *)arena + NJ_SCRATCH);
  int32_t step;
  for (step = 0; step < NJ_ROWS; ++step) nj_features(in, step, (int8_t *)arena + step * NJ_FEATURES, scratch);
  return nj_judged((int8_t *)arena, outputs, is_far);
}

/// stream
/* `event` is the class of the event in progress, and `away` counts the decisions since the last of that class. */
typedef struct {
  int32_t held, rows, decisions, block, event, away;
  float distance, recent[NJ_SMOOTHED][@NAME@_OUTPUTS];
  union {
    float floats[NJ_STREAM_ARENA / 4];
    int8_t bytes[NJ_STREAM_ARENA];
  } arena;
#ifdef NJ_FRAME
  nj_range ranges[NJ_HOPS][@NAME@_INPUT_CHANNELS];
#endif
  @name@_input_t samples[NJ_SPAN * @NAME@_INPUT_CHANNELS];
#ifdef NJ_FRAME
  int8_t features[NJ_ROWS * NJ_FEATURES];
#endif
} nj_stream;

typedef char nj_stream_fits[sizeof(nj_stream) <= @NAME@_STREAM_SIZE ? 1 : -1];

void @name@_stream_reset(void *stream) {
  nj_stream *const s = (nj_stream *)stream;
  s->held = s->rows = s->decisions = s->block = s->away = 0, s->event = @NAME@_NONE, s->distance = 0;
}

float @name@_stream_distance(const void *stream) { return ((const nj_stream *)stream)->distance; }

#ifdef NJ_FRAME
/* The rows that a decision drops are a block. A window's samples are gone, so each block keeps their ranges. */
#define NJ_DROPPED ((NJ_ROWS + NJ_HOPS - 1) / NJ_HOPS)
#define NJ_BLOCKS ((NJ_ROWS + NJ_DROPPED - 1) / NJ_DROPPED)

/* Whether the arena now holds an example's features. */
static int nj_took_a_span(nj_stream *s) {
  const int is_new = s->rows == 0 || (uint32_t)(NJ_ROWS - s->rows) % NJ_DROPPED == 0;
  int channel, block;
  if (is_new && ++s->block == NJ_BLOCKS) s->block = 0;
  for (channel = 0; channel < @NAME@_INPUT_CHANNELS; ++channel) {
    const int32_t steps = is_new ? NJ_SPAN : NJ_HOP;
    if (is_new) nj_empty(&s->ranges[s->block][channel]);
    nj_extend(&s->ranges[s->block][channel], s->samples + (NJ_SPAN - steps) * @NAME@_INPUT_CHANNELS + channel, steps);
  }
  nj_features(s->samples, 0, s->features + s->rows * NJ_FEATURES, s->arena.floats);
  if (++s->rows < NJ_ROWS) return 0;
  nj_move(s->arena.bytes, s->features, NJ_ROWS * NJ_FEATURES);
  s->rows -= NJ_DROPPED;
  nj_move(s->features, s->features + NJ_DROPPED * NJ_FEATURES, s->rows * NJ_FEATURES);
  for (s->distance = 0, channel = 0; channel < @NAME@_INPUT_CHANNELS; ++channel) {
    nj_range range = s->ranges[0][channel];
    for (block = 1; block < NJ_BLOCKS; ++block) {
      const nj_range *const other = &s->ranges[block][channel];
      if (other->lowest < range.lowest) range.lowest = other->lowest;
      if (other->highest > range.highest) range.highest = other->highest;
    }
    s->distance = nj_further(s->distance, &range, channel);
  }
  return 1;
}
#else
static int nj_took_a_span(nj_stream *s) {
  int32_t row;
  s->distance = @name@_distance(s->samples);
  for (row = 0; row < NJ_ROWS; ++row) nj_features(s->samples, row, s->arena.bytes + row * NJ_FEATURES, 0);
  return 1;
}
#endif

NJ_APART float nj_mean(const nj_stream *s, int output) {
  const int count = s->decisions < NJ_SMOOTHED ? (int)s->decisions : NJ_SMOOTHED;
  float sum = 0;
  int each;
  for (each = 0; each < count; ++each) sum += s->recent[each][output];
  return sum / (float)count;
}

static int nj_decided(nj_stream *s, int was_far) {
  const int is_far = s->distance > @NAME@_MOST_DISTANCE;
  int best = 0;
#ifdef @NAME@_THRESHOLD
  (void)was_far;
#else
  /* An unfamiliar window's numbers must not enter a later mean. */
  if (was_far) s->decisions = 0;
#endif
  nj_judged(s->arena.bytes, s->recent[s->decisions < NJ_SMOOTHED ? s->decisions : s->decisions - NJ_SMOOTHED], is_far);
  s->decisions = s->decisions + 1 < 2 * NJ_SMOOTHED ? s->decisions + 1 : NJ_SMOOTHED;
#ifdef @NAME@_THRESHOLD
  {
    int output;
    for (output = 1; output < @NAME@_OUTPUTS; ++output) best = nj_mean(s, output) > nj_mean(s, best) ? output : best;
    if (nj_mean(s, best) < @NAME@_THRESHOLD) return @NAME@_NONE;
  }
#endif
  return is_far ? @NAME@_NONE : best;
}

/* Takes steps until a decision is due, and says whether that begins an event. */
NJ_APART int nj_listened(nj_stream *s, const @name@_input_t *samples, int steps, int *at, int *is_new) {
  const int32_t size = @NAME@_INPUT_CHANNELS * sizeof *samples;
  while (*at < steps) {
    const int taken = steps - *at < NJ_SPAN - s->held ? steps - *at : (int)(NJ_SPAN - s->held);
    const int was_far = s->distance > @NAME@_MOST_DISTANCE;
    int is_due, best;
    nj_move((int8_t *)s->samples + s->held * size, (const int8_t *)(samples + *at * @NAME@_INPUT_CHANNELS), taken * size);
    *at += taken;
    if ((s->held += taken) < NJ_SPAN) break;
    is_due = nj_took_a_span(s);
    s->held -= NJ_HOP;
    nj_move((int8_t *)s->samples, (const int8_t *)s->samples + NJ_HOP * size, s->held * size);
    if (!is_due) continue;
    best = nj_decided(s, was_far);
    if ((*is_new = best >= 0 && @name@_is_event[best] && best != s->event)) s->event = best;
#ifndef @NAME@_THRESHOLD
    /* Each new number is an event. */
    s->event = @NAME@_NONE;
#endif
    s->away = best == s->event ? 0 : s->away + 1;
    if (s->away >= NJ_RELEASED) s->event = @NAME@_NONE, s->away = 0;
    return best;
  }
  return @NAME@_PENDING;
}

NJ_APART int nj_told(const nj_stream *s, int best, float *outputs) {
  int output;
  for (output = 0; best != @NAME@_PENDING && output < @NAME@_OUTPUTS; ++output) outputs[output] = nj_mean(s, output);
  return best;
}

int @name@_stream_next(void *stream, const @name@_input_t *samples, int steps, int *at, float *outputs) {
  int is_new;
  return nj_told((nj_stream *)stream, nj_listened((nj_stream *)stream, samples, steps, at, &is_new), outputs);
}

int @name@_stream_event(void *stream, const @name@_input_t *samples, int steps, int *at, float *outputs) {
  int best, is_new = 0;
  while ((best = nj_listened((nj_stream *)stream, samples, steps, at, &is_new)) != @NAME@_PENDING && !is_new) continue;
  return nj_told((nj_stream *)stream, best, outputs);
}

int @name@_stream_push(void *stream, const @name@_input_t *samples, int steps, float *outputs) {
  int best, is_new = 0, at = 0, told = @NAME@_PENDING, has_event = 0;
  while ((best = nj_listened((nj_stream *)stream, samples, steps, &at, &is_new)) != @NAME@_PENDING) {
    if (has_event && !is_new) continue;
    has_event = is_new;
    told = nj_told((nj_stream *)stream, best, outputs);
  }
  return told;
}
