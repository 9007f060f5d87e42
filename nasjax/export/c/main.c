/* Reads its input from standard input, and prints each decision. Build it with: cc -O2 main.c model.c */
#include <stdio.h>

#include "model.h"

static float outputs[MODEL_OUTPUTS];

#ifdef MODEL_STREAM_SIZE
static uint32_t stream[MODEL_STREAM_SIZE / 4];

int main(void) {
  model_input_t step[MODEL_INPUT_CHANNELS];
  model_stream_reset(stream);
  while (fread(step, sizeof step, 1, stdin) == 1) {
    const int best = model_stream_push(stream, step, 1, outputs);
    if (best >= 0) printf("%s %f\n", model_classes[best], outputs[best]);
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
