/* Runs the model on the file `examples`, and writes `outputs`. It prints the bytes of its memory and of its deepest
   stack, the ticks of the last example, and what the self-test counts. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define PAINTED 2048
#define PAINT 0xa5c3e187u
#ifdef STREAMS
#define SIZE MODEL_STREAM_SIZE
#else
#define SIZE MODEL_ARENA_SIZE
#endif

extern uint32_t data_start[], data_end[], data_image[], __bss_start__[], __bss_end__[];
void initialise_monitor_handles(void);

static uint32_t memory[SIZE / 4];
static model_input_t example[MODEL_INPUT_SIZE];
static float outputs[MODEL_OUTPUTS];
static unsigned long deepest, ticks;

static void __attribute__((noinline)) measure(void) {
  volatile uint32_t *top, *at;
  uint32_t before;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (at = top - PAINTED; at < top; ++at) *at = PAINT;
  before = REGISTER(0xe000e018);
#ifdef STREAMS
  model_stream_reset(memory);
  model_stream_push(memory, example, MODEL_INPUT_STEPS, outputs);
#else
  model_run(memory, outputs);
#endif
  ticks = (before - REGISTER(0xe000e018)) & 0xffffff;
  for (at = top - PAINTED; *at == PAINT;) ++at;
  if (4ul * (top - at) > deepest) deepest = 4ul * (top - at);
}

static void __attribute__((noinline)) work(void) {
  FILE *in = fopen("examples", "rb"), *out = fopen("outputs", "wb");
  REGISTER(0xe000e014) = 0xffffff, REGISTER(0xe000e018) = 0, REGISTER(0xe000e010) = 5;
  while (fread(example, sizeof example, 1, in)) {
#ifndef STREAMS
    for (int at = 0; at < MODEL_INPUT_SIZE; ++at) model_input(memory)[at] = example[at];
#endif
    measure();
    fwrite(outputs, sizeof outputs, 1, out);
  }
  fclose(out);
  printf("%d %lu %lu %d\n", SIZE, deepest, ticks, model_self_test(memory));
}

static void reset(void) {
  volatile uint32_t *at;
#ifdef __ARM_FP
  REGISTER(0xe000ed88) |= 0xf << 20;
#endif
  for (at = data_start; at < data_end; ++at) *at = data_image[at - data_start];
  for (at = __bss_start__; at < __bss_end__; ++at) *at = 0;
  initialise_monitor_handles();
  work();
  fflush(stdout);
  _Exit(0);
}

static void fault(void) { _Exit(3); }

int main(void) { return 0; }

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20400000, reset, fault, fault};
