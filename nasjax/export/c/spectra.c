/// exponential
/* Two to a power of 100 at most, within a part in a million. */
NJ_APART float nj_exp2(float x) {
  const int32_t whole = (int32_t)((x < -100 ? (x = -100) : x) + 127.5f);
  const uint32_t bits = (uint32_t)whole << 23;
  const float f = (x - (float)(whole - 127)) * 0.69314718f;
  float scale;
  memcpy(&scale, &bits, 4);
  return scale * (1 + f * (1 + f * (0.5f + f * (1.f / 6 + f * (1.f / 24 + f * (1.f / 120 + f * (1.f / 720)))))));
}

/// logarithm
/* Of a number that is not negative, to the base two. */
NJ_APART float nj_log2(float x) {
  uint32_t bits;
  int32_t whole;
  float ratio, square;
  memcpy(&bits, &x, 4);
  /* What is left lies between the roots of a half and of two. */
  whole = (int32_t)((bits + 0x004afb0du) >> 23) - 127;
  bits -= (uint32_t)whole << 23;
  memcpy(&x, &bits, 4);
  ratio = (x - 1) / (x + 1), square = ratio * ratio;
  return (float)whole + 2.88539008f * ratio * (1 + square * (1.f / 3 + square * (0.2f + square * (1.f / 7))));
}

/// spectrum
/* In place, from NJ_FRAME samples in pairs, whose order is that of their reversed bits, to each bin's power times four.
   Bin k's is at z[2 k], and the last bin's at z[1]. */
NJ_APART void nj_powers(float *z) {
  float *const end = z + NJ_FRAME, *a;
  int32_t half = 1, k;
  if (NJ_FRAME & 0x55555555) {
    for (a = z; a < end; a += 4) {
      const float re = a[2], im = a[3];
      a[2] = a[0] - re, a[3] = a[1] - im, a[0] += re, a[1] += im;
    }
    half = 2;
  }
  /* Two stages of butterflies at a time. */
  for (; 8 * half <= NJ_FRAME; half *= 4) {
    const int32_t step = NJ_FRAME / 4 / half;
    for (k = 0; k < half; ++k) {
      const int32_t twice = 2 * k * step, quarter = NJ_FRAME / 4;
      const float c1 = nj_cosines[twice], s1 = nj_cosines[twice < quarter ? quarter - twice : twice - quarter];
      const float c2 = nj_cosines[k * step], s2 = nj_cosines[quarter - k * step];
      int32_t at;
      for (at = 2 * k; at < NJ_FRAME; at += 8 * half) {
        float *const p = z + at, *const q = p + 2 * half, *const r = q + 2 * half, *const s = r + 2 * half;
        const float qr = q[0] * c1 + q[1] * s1, qi = q[1] * c1 - q[0] * s1;
        const float sr = s[0] * c1 + s[1] * s1, si = s[1] * c1 - s[0] * s1;
        const float ar = p[0] + qr, ai = p[1] + qi, br = p[0] - qr, bi = p[1] - qi;
        const float cr = r[0] + sr, ci = r[1] + si, dr = r[0] - sr, di = r[1] - si;
        const float er = cr * c2 + ci * s2, ei = ci * c2 - cr * s2, fr = di * c2 - dr * s2, fi = dr * c2 + di * s2;
        p[0] = ar + er, p[1] = ai + ei, r[0] = ar - er, r[1] = ai - ei;
        q[0] = br + fr, q[1] = bi - fi, s[0] = br - fr, s[1] = bi + fi;
      }
    }
  }
  {
    const float sum = 2 * (z[0] + z[1]), difference = 2 * (z[0] - z[1]);
    z[0] = sum * sum, z[1] = difference * difference;
  }
  for (k = 1; k <= NJ_FRAME / 4; ++k) {
    float *const p = z + 2 * k, *const q = end - 2 * k;
    const float c = nj_cosines[k], s = nj_cosines[NJ_FRAME / 4 - k];
    const float er = p[0] + q[0], ei = p[1] - q[1], dr = p[1] + q[1], di = q[0] - p[0];
    const float tr = dr * c + di * s, ti = di * c - dr * s;
    p[0] = (er + tr) * (er + tr) + (ei + ti) * (ei + ti), q[0] = (er - tr) * (er - tr) + (ei - ti) * (ei - ti);
  }
}

/* One channel's bands, of the frame that begins at a step. */
NJ_APART void nj_bands(const @name@_input_t *in, int32_t first, int channel, float *z, float *bands) {
  int32_t n, bit, reversed = 0, band;
  float rising = 0;
  for (n = 0; n < NJ_FRAME / 2; n += 2) {
    /* The second half of the Hann window mirrors the first's cosines. */
    const float one = nj_cosines[n], other = nj_cosines[n + 1];
    float *const to = z + 2 * reversed;
    to[0] = (1 - one) * NJ_SAMPLE(in, first + n, channel), to[1] = (1 - other) * NJ_SAMPLE(in, first + n + 1, channel);
    to[2] = (1 + one) * NJ_SAMPLE(in, first + NJ_FRAME / 2 + n, channel);
    to[3] = (1 + other) * NJ_SAMPLE(in, first + NJ_FRAME / 2 + n + 1, channel);
    for (bit = NJ_FRAME / 4; reversed & bit; bit >>= 1) reversed ^= bit;
    reversed |= bit;
  }
  nj_powers(z);
  for (n = 0; (float)n < nj_edges[0];) ++n;
  /* Between two edges, one band rises as the one before it falls. */
  for (band = 0; band <= NJ_BANDS; ++band) {
    const float low = nj_edges[band], high = nj_edges[band + 1];
    float all = 0, weighted = 0, bin = (float)n;
    for (; bin < high && n <= NJ_FRAME / 2; ++n, bin += 1) {
      const float power = z[n < NJ_FRAME / 2 ? 2 * n : 1];
      all += power, weighted += power * (bin - low);
    }
    weighted /= high - low;
    if (band) bands[band - 1] = (rising + (all > weighted ? all - weighted : 0)) * (1.f / (6 * NJ_FRAME));
    rising = weighted;
  }
}
