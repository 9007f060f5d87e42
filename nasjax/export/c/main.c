/* Reads examples from standard input, and prints each one's outputs. Build it with: cc -O2 main.c model.c */
#include <stdio.h>

#include "model.h"

static uint32_t arena[MODEL_ARENA_SIZE / 4];

int main(void) {
  float outputs[MODEL_OUTPUTS];
  while (fread(model_input(arena), sizeof(model_input_t), MODEL_INPUT_SIZE, stdin) == MODEL_INPUT_SIZE) {
    const int best = model_run(arena, outputs);
    printf("%s %f\n", model_classes[best], outputs[best]);
  }
  return 0;
}
