"""The header of a model's C, which is its manual for firmware."""

from collections.abc import Iterator

from nasjax.costs.chip.program import HOPS, SMOOTHED, Program
from nasjax.export.c.text import FIRST_WORDS, in_a_comment, number
from nasjax.models.model import Model

_UNALIGNED = """
/* If this is 1, the code reads and writes words at any address, as the compiler's options allow. If the core traps
   that, build with -mno-unaligned-access. */
#ifdef __ARM_FEATURE_UNALIGNED
#define @NAME@_UNALIGNED 1
#else
#define @NAME@_UNALIGNED 0
#endif"""
_MOST_DISTANCE = """
/* A signal whose distance is beyond this is unfamiliar: it is none of the classes, and their probabilities are 0. */
#ifndef @NAME@_MOST_DISTANCE
#define @NAME@_MOST_DISTANCE 1
#endif"""
_OF_SIGNALS = f"""/* 0 for a class of the background, such as noise, and else 1. */
extern const uint8_t @name@_is_event[];

/* How far an example lies from the training data. It is 1e30 if a sample is not finite. */
float @name@_distance(const @name@_input_t *example);

/* A stream is @NAME@_STREAM_SIZE bytes, aligned to 4, and needs no arena. Reset it first. It decides {HOPS} times in an
   example's length, by the mean of the last {SMOOTHED} outputs. */
void @name@_stream_reset(void *stream);

/* Takes samples from step `*at` on, and moves that, until a decision is due. Writes its outputs, and returns its class,
   or @NAME@_NONE if it is doubtful or unfamiliar. Call it until it returns @NAME@_PENDING: all steps are then taken. */
int @name@_stream_next(void *stream, const @name@_input_t *samples, int steps, int *at, float *outputs);

/* The same, but it returns only once for each event, as that begins. */
int @name@_stream_event(void *stream, const @name@_input_t *samples, int steps, int *at, float *outputs);

/* Takes all the steps, and gives one decision: of several, that of the last event, or else the last. */
int @name@_stream_push(void *stream, const @name@_input_t *samples, int steps, float *outputs);

/* The distance of the last decision's window. */
float @name@_stream_distance(const void *stream);
"""
_OF_A_CAMERA = """/* A pixel is a byte of grey, three of colour, or RGB565 with its low byte first or last. */
enum { @NAME@_GREY, @NAME@_RGB888, @NAME@_RGB565, @NAME@_RGB565_BIG_ENDIAN };

/* Resizes a camera's frame into the arena's input, as the training did. Give it every row, from row 0 on. */
void @name@_frame_row(void *arena, const void *pixels, int row, int width, int height, int format);

/* The same for a whole frame, whose rows follow each other. */
void @name@_frame(void *arena, const void *pixels, int width, int height, int format);
"""


def _sizes(model: Model, program: Program) -> dict[str, int | str]:
    (height, width, channels), signal = model.shape, model.signal
    sizes: dict[str, int | str] = {"INPUT_SIZE": height * width * channels, "INPUT_CHANNELS": channels}
    sizes |= {"INPUT_STEPS": width} if signal else {"INPUT_HEIGHT": height, "INPUT_WIDTH": width}
    sizes |= {"RATE": f"{signal.rate:.9g}"} if signal and signal.rate else {}
    sizes |= {"OUTPUTS": len(model.classes), "ARENA_SIZE": program.arena}
    sizes |= {"STREAM_SIZE": program.stream, "PENDING": "(-2)", "NONE": "(-1)"} if signal else {}
    return sizes | ({"THRESHOLD": number(model.threshold or 0)} if signal and not model.regresses else {})


def header(model: Model, program: Program) -> Iterator[str]:
    signal, kind, what = model.signal, "uint8_t", "pixels, row by row; colours are red, green and blue"
    if signal:
        kind, what = ("int16_t", "samples") if signal.sound else ("float", "samples as they were recorded")
    outputs = "probabilities, and returns the best class"
    if model.regresses:
        outputs = f"numbers in the data's units, and returns 0{', or @NAME@_NONE if it is unfamiliar' * bool(signal)}"
    yield f"{FIRST_WORDS} C99, without a heap or any global state. */"
    yield from [f"/* Its weights began from {in_a_comment(model.pretrained)}. */"] * bool(model.pretrained)
    yield "#ifndef @guard@\n#define @guard@\n\n#include <stdint.h>\n"
    yield from (f"#define @NAME@_{name} {size}" for name, size in _sizes(model, program).items())
    yield from (_UNALIGNED, *[_MOST_DISTANCE] * bool(signal))
    yield f"""
#ifdef __cplusplus
extern "C" {{
#endif

/* An example is @NAME@_INPUT_SIZE {what}. Channels come last. */
typedef {kind} @name@_input_t;

extern const char *const @name@_classes[];

/* An arena is @NAME@_ARENA_SIZE bytes, aligned to 4. Write one example here before each run, which overwrites it. */
@name@_input_t *@name@_input(void *arena);

/* Writes @NAME@_OUTPUTS {outputs}. */
int @name@_run(void *arena, float *outputs);
"""
    if signal and signal.channel_names:
        yield "extern const char *const @name@_channels[];"
    yield from [_OF_SIGNALS] * bool(signal) + [_OF_A_CAMERA] * program.takes_frames
    yield """/* With -D@NAME@_SELF_TEST: how many values differ from the stored ones.
   It overwrites an arena, or a stream. */
int @name@_self_test(void *arena);

#ifdef __cplusplus
}
#endif
#endif"""
