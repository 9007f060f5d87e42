/* Reads its input from standard input, and prints each event or picture's class. Build it with: cc -O2 main.c model.c */
#include <stdio.h>

#include "model.h"

static float outputs[MODEL_OUTPUTS];

#ifdef MODEL_STREAM_SIZE
static uint32_t stream[MODEL_STREAM_SIZE / 4];

int main(void) {
  model_input_t samples[256 * MODEL_INPUT_CHANNELS];
  int steps, at, best;
  model_stream_reset(stream);
  while ((steps = (int)fread(samples, sizeof samples / 256, 256, stdin)) > 0) {
    for (at = 0; (best = model_stream_event(stream, samples, steps, &at, outputs)) != MODEL_PENDING;) {
      printf("%s %f\n", model_classes[best], outputs[best]);
    }
  }
  return 0;
}
#else
static uint32_t arena[MODEL_ARENA_SIZE / 4];

int main(void) {
  while (fread(model_input(arena), MODEL_INPUT_SIZE, 1, stdin) == 1) {
    const int best = model_run(arena, outputs);
    printf("%s %f\n", model_classes[best], outputs[best]);
  }
  return 0;
}
#endif
