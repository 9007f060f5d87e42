"""All that the C for a graph holds and does, short of its numbers."""

import collections
import dataclasses
import functools
import math

from nasjax.costs.chip.memory import Layout, in_words, layout_of
from nasjax.costs.chip.stages import FOUR, Kernel, first_in_c, stages_of
from nasjax.data.dataset import SignalSource
from nasjax.graph.graph import Graph, Layer

#: A stream or a timeline decides `HOPS` times in an example's length, and averages `SMOOTHED` decisions.
HOPS, SMOOTHED = 8, 3
#: An event has ended once so many decisions in a row are not of it.
RELEASED = 2
_COUNTERS = 7


@dataclasses.dataclass(frozen=True)
class Program:
    """The structure and the memory of the C for a folded graph."""

    graph: Graph
    signal: SignalSource | None = None

    @property
    def is_signal(self) -> bool:
        return self.signal is not None

    @property
    def is_sound(self) -> bool:
        return bool(self.signal and self.signal.sound)

    @functools.cached_property
    def layout(self) -> Layout:
        return layout_of(stages_of(self.graph, self.is_signal))

    @property
    def front_end(self) -> Graph:
        return self.graph[: first_in_c(self.graph, self.is_signal) + 1]

    @property
    def spectrogram(self) -> Layer | None:
        return next((layer for layer in self.front_end if layer.bands), None)

    @property
    def features(self) -> int:
        """The bytes that the stages read."""
        return in_words(math.prod(self.front_end[-1].shape))

    def raw(self, steps: int) -> int:
        """Count the bytes of this many steps of the input."""
        return in_words(steps * self.graph[0].shape[2] * (2 if self.is_sound else FOUR))

    @property
    def for_a_frame(self) -> int:
        """The bytes of one frame's transform and bands."""
        return FOUR * (layer.window.width + layer.shape[2]) if (layer := self.spectrogram) else 0

    @property
    def takes_frames(self) -> bool:
        """Whether its input is a picture that a camera can give."""
        return not self.is_signal and self.graph[0].shape[2] in (1, 3)

    @property
    def arena(self) -> int:
        """The bytes of the arena.

        While a front end runs, it holds the features, the input and a frame. While a camera's frame is resized, it
        holds the input and two rows of sums.
        """
        _, width, channels = self.graph[0].shape
        of_signals = self.features + self.raw(width) + self.for_a_frame
        return max(self.layout.size, of_signals if self.is_signal else self.features + FOUR * width * channels)

    @property
    def span_and_hop(self) -> tuple[int, int]:
        """The raw steps that a stream gathers for one frame or one example, and those that it then drops."""
        length = self.graph[0].shape[1]
        if (layer := self.spectrogram) is None:
            return length, math.ceil(length / HOPS)
        ratio = length / self.graph[layer.inputs[0]].shape[1]
        hop, filters = max(round(layer.window.stride * ratio), 1), 0 if ratio == 1 else math.ceil(2 * max(ratio, 1)) + 2
        return max(min(math.ceil(layer.window.width * ratio) + filters, length), hop), hop

    @property
    def stream_arena(self) -> int:
        return max(self.layout.size, self.for_a_frame)

    @property
    def stream(self) -> int:
        """The bytes of a stream's state, with its arena."""
        held = self.raw(self.span_and_hop[0]) + (self.features + 2 * FOUR * HOPS * self.graph[0].shape[2]) * bool(
            self.spectrogram
        )
        return FOUR * (_COUNTERS + SMOOTHED * self.graph[-1].shape[2]) + held + self.stream_arena

    @property
    def memory(self) -> int:
        """The bytes that a limit on RAM counts. For sound it is a stream's, which never holds a whole example."""
        return self.stream if self.is_sound else max(self.arena, self.is_signal * self.stream)

    @functools.cached_property
    def patterns(self) -> dict[tuple[int, ...], list[int]]:
        """The depthwise stages, by the offsets of their taps. Each pattern has a function."""
        patterns = collections.defaultdict(list)
        for index, stage in enumerate(self.layout.stages):
            if stage.kernel == Kernel.DEPTHWISE:
                height, width, _, dilation = stage.window
                down, across = dilation * self.layout.stride(stage.sources[0]), dilation * stage.shape[2]
                offsets = tuple(row * down + column * across for row in range(height) for column in range(width))
                patterns[offsets].append(index)
        return dict(patterns)
