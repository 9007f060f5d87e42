// Put model.c and model.h beside this sketch. It takes its input from the serial port: put your sensor there.
#include "model.h"

static float outputs[MODEL_OUTPUTS];

static void show(int best) {
  Serial.print(model_classes[best]);
  Serial.print(" ");
  Serial.println(outputs[best]);
}

#ifdef MODEL_STREAM_SIZE
static uint32_t stream[MODEL_STREAM_SIZE / 4];

void setup() {
  Serial.begin(115200);
  model_stream_reset(stream);
}

void loop() {
  model_input_t step[MODEL_INPUT_CHANNELS];
  if (Serial.readBytes((char *)step, sizeof step) != sizeof step) return;
  int at = 0;
  const int best = model_stream_event(stream, step, 1, &at, outputs);
  if (best >= 0) show(best);
}
#else
static uint32_t arena[MODEL_ARENA_SIZE / 4];

void setup() { Serial.begin(115200); }

void loop() {
  if (Serial.readBytes((char *)model_input(arena), MODEL_INPUT_SIZE) != MODEL_INPUT_SIZE) return;
  show(model_run(arena, outputs));
}
#endif
