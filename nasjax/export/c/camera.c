/// image
int @name@_run(void *arena, float *outputs) { return nj_outputs(nj_layers((int8_t *)arena), outputs); }

/// camera
/* The old pixels that make a new one, under a triangle. Distances count in 1 / (2 * after) of an old pixel, so that
   they are whole. Shares lose their lowest `shift` bits, so that their sums fit. */
typedef struct {
  int32_t first, last, distance, step, reach, shift;
} nj_triangle;

NJ_APART void nj_triangle_at(nj_triangle *t, int32_t place, int32_t before, int32_t after) {
  const uint32_t centre = (uint32_t)(2 * place + 1) * (uint32_t)before, half = (uint32_t)after;
  const uint32_t reach = 2 * (uint32_t)(before > after ? before : after);
  t->reach = (int32_t)reach, t->step = 2 * after;
  t->first = centre + half < reach ? 0 : (int32_t)((centre + half - reach) / (2 * half));
  t->last = (int32_t)((centre + reach - half - 1) / (2 * half));
  if (t->last >= before) t->last = before - 1;
  t->distance = (int32_t)((uint32_t)(2 * t->first + 1) * half - centre);
  for (t->shift = 0; reach >> t->shift > 512;) ++t->shift;
}

NJ_INLINE uint32_t nj_share(const nj_triangle *t, int32_t at) {
  const int32_t distance = t->distance + (at - t->first) * t->step;
  return (uint32_t)(t->reach - (distance < 0 ? -distance : distance)) >> t->shift;
}

/* One new pixel of a row. */
NJ_APART void nj_across(const uint8_t *pixels, int32_t column, int width, int format, uint32_t *values) {
  uint32_t red = 0, green = 0, blue = 0, total = 0;
  int32_t at;
  nj_triangle t;
  nj_triangle_at(&t, column, width, @NAME@_INPUT_WIDTH);
  for (at = t.first; at <= t.last; ++at) {
    const uint32_t share = nj_share(&t, at);
    uint32_t r, g, b;
    if (format == @NAME@_GREY) {
      r = g = b = pixels[at];
    } else if (format == @NAME@_RGB888) {
      r = pixels[3 * at], g = pixels[3 * at + 1], b = pixels[3 * at + 2];
    } else {
      const uint32_t high = pixels[2 * at + (format == @NAME@_RGB565)], low = pixels[2 * at + (format != @NAME@_RGB565)];
      g = (high << 5 | low >> 3) & 0xfc;
      r = (high & 0xf8) | high >> 5, g |= g >> 6, b = (low << 3 & 0xf8) | (low >> 2 & 7);
    }
    red += share * r, green += share * g, blue += share * b, total += share;
  }
  values[0] = (red + total / 2) / total, values[1] = (green + total / 2) / total, values[2] = (blue + total / 2) / total;
  if (@NAME@_INPUT_CHANNELS == 1) values[0] = (19595 * values[0] + 38470 * values[1] + 7471 * values[2] + 32768) >> 16;
}

/* A row of a larger frame falls under two triangles at most, whose sums lie after the input. A row of a smaller frame
   is one of two for each new row, which holds its own sums. */
void @name@_frame_row(void *arena, const void *pixels, int row, int width, int height, int format) {
  const int32_t count = @NAME@_INPUT_WIDTH * @NAME@_INPUT_CHANNELS, is_shrunk = height > @NAME@_INPUT_HEIGHT;
  int32_t line, at, channel;
  for (line = 0; line < @NAME@_INPUT_HEIGHT; ++line) {
    uint8_t *y = (uint8_t *)arena + line * count;
    uint16_t *sums = (uint16_t *)arena + (@NAME@_INPUT_SIZE + 1) / 2 + (line & 1) * count;
    uint32_t total = 0, before = 0, share, values[3];
    nj_triangle t;
    nj_triangle_at(&t, line, height, @NAME@_INPUT_HEIGHT);
    if (row < t.first || row > t.last) continue;
    for (at = t.first; at <= t.last; ++at) before += at < row ? nj_share(&t, at) : 0, total += nj_share(&t, at);
    /* In 2^-12. Each is a difference of two sums, so that they add up to one exactly. */
    share = ((before + nj_share(&t, row)) << 12) / total - (before << 12) / total;
    for (at = 0; at < @NAME@_INPUT_WIDTH; ++at) {
      nj_across((const uint8_t *)pixels, at, width, format, values);
      for (channel = 0; channel < @NAME@_INPUT_CHANNELS; ++channel, ++y, ++sums) {
        const uint32_t held = row == t.first ? 0 : is_shrunk ? *sums : (uint32_t)*y << 7;
        const uint32_t sum = held + ((share * values[channel] + 16) >> 5);
        if (is_shrunk) *sums = (uint16_t)sum;
        *y = (uint8_t)(sum >= 255 << 7 ? 255 : (sum + 64) >> 7);
      }
    }
  }
}

void @name@_frame(void *arena, const void *pixels, int width, int height, int format) {
  const int32_t size = width * (format == @NAME@_GREY ? 1 : format == @NAME@_RGB888 ? 3 : 2);
  int row;
  for (row = 0; row < height; ++row) @name@_frame_row(arena, (const uint8_t *)pixels + row * size, row, width, height, format);
}
