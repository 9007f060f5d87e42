/* Runs the model on the file `examples`, and writes `outputs`. The file `counts` has the bytes of its memory and of its
   deepest stack, the ticks of the last example, and what the self-test counts. */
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

#ifdef __riscv
#define STACK "mv %0, sp"
#define TICKS 0xffffffffu
static inline uint32_t now(void) {
  uint32_t count;
  /* It reads the count of instructions. By its name, it would need an extension that has no library. */
  __asm__ volatile(".insn i 0x73, 2, %0, x0, -1278" : "=r"(count) : : "memory");
  return count;
}
#else
#define STACK "mov %0, sp"
#define TICKS 0xffffffu
static inline uint32_t now(void) { return -REGISTER(0xe000e018); }
#endif

static inline void trap_unaligned(int traps) {
#if defined(TRAPS) && defined(__ARM_FEATURE_UNALIGNED)
  REGISTER(0xe000ed14) = (REGISTER(0xe000ed14) & ~8u) | 8u * traps;
#endif
}

static uint32_t memory[SIZE / 4], deepest, ticks;
static model_input_t example[MODEL_INPUT_SIZE];
static float outputs[MODEL_OUTPUTS];

static void __attribute__((noinline)) measure(void) {
  volatile uint32_t *top, *at;
  uint32_t before;
  __asm__ volatile(STACK : "=r"(top));
  for (at = top - PAINTED; at < top; ++at) *at = PAINT;
  trap_unaligned(1);
  before = now();
#ifdef STREAMS
  model_stream_reset(memory);
  model_stream_push(memory, example, MODEL_INPUT_STEPS, outputs);
#else
  model_run(memory, outputs);
#endif
  ticks = (now() - before) & TICKS;
  trap_unaligned(0);
  for (at = top - PAINTED; *at == PAINT;) ++at;
  if (4ul * (top - at) > deepest) deepest = 4ul * (top - at);
}

int __attribute__((noinline)) main(void) {
  FILE *in = fopen("examples", "rb"), *out = fopen("outputs", "wb"), *counts = fopen("counts", "wb");
  while (fread(example, sizeof example, 1, in)) {
#ifndef STREAMS
    for (int at = 0; at < MODEL_INPUT_SIZE; ++at) model_input(memory)[at] = example[at];
#endif
    measure();
    fwrite(outputs, sizeof outputs, 1, out);
  }
  fwrite((uint32_t[]){SIZE, deepest, ticks, model_self_test(memory)}, 4, 4, counts);
  return fclose(out) || fclose(counts);
}

#ifndef __riscv
extern uint32_t data_start[], data_end[], data_image[], __bss_start__[], __bss_end__[];
void initialise_monitor_handles(void), stack_top(void);

static void reset(void) {
  volatile uint32_t *at;
#ifdef __ARM_FP
  REGISTER(0xe000ed88) |= 0xf << 20;
#endif
  for (at = data_start; at < data_end; ++at) *at = data_image[at - data_start];
  for (at = __bss_start__; at < __bss_end__; ++at) *at = 0;
  initialise_monitor_handles();
  REGISTER(0xe000e014) = TICKS, REGISTER(0xe000e018) = 0, REGISTER(0xe000e010) = 5;
  _Exit(main());
}

static void fault(void) { _Exit(3); }

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {stack_top, reset, fault, fault};
#endif
