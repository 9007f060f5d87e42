"""Time nasjax beside eager PyTorch. Run it on a machine that is otherwise idle."""

import argparse
import functools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import torch

from benchmarks import convnets, cores, images, language, loading, masked, recurrent, scaling, surrogate, workers
from nasjax.benchmarking import cases
from nasjax.benchmarking.setups import lowering
from nasjax.benchmarking.timing import Row, header, line_of, matrix_rate
from nasjax.benchmarking.torch_setup import PEER_DEVICE, shares_the_device
from nasjax.calling import ask_for_repeatable_sums, share_the_gpu
from nasjax.kernels.lowering import KERNELS, PRECISIONS, kernels_used

#: Those that report this process's peak memory come first.
CASES: dict[str, Callable[[], Iterator[Row]]] = {
    "rounds": scaling.rounds,
    "history": surrogate.history,
    **{
        name: functools.partial(images.step, name)
        for name in ("nasnet-8-cells", "nasnet-5-cells", "nasnet-3-cells", "nb201")
    },
    **{name: functools.partial(convnets.step, name) for name in ("convnet-plain", "convnet-separable", "mobilenet")},
    "vmapped": images.vmapped,
    "masked": masked.step,
    "round": images.whole_round,
    "alone": images.alone,
    "recurrent": recurrent.step,
    "lstm-12k": recurrent.lstm_12k,
    "language": language.scoring,
    "gcn": cases.gcn,
    "stalls": surrogate.stalls,
    "table-search": surrogate.table_search,
    "start": scaling.start,
    "depth": scaling.depth,
    "pixels": scaling.pixels,
    "paper": scaling.paper,
    "loading": loading.loading,
    "workers": workers.workers,
    "cores": cores.cores,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="also write the rows here, with every contender's time"
    )
    parser.add_argument("--kernels", choices=KERNELS, help="by default the C++ on a CPU")
    parser.add_argument("--precision", choices=PRECISIONS, help="for images and language models, on both sides")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile, which takes minutes to warm up")
    given, rows = parser.parse_args(), []
    if strangers := set(given.cases) - set(CASES):
        parser.error(f"unknown case {min(strangers)}. Choose from: {', '.join(CASES)}")
    # Through the environment, so that they reach the cases that start a process.
    if given.kernels:
        os.environ["NASJAX_BENCHMARK_KERNELS"] = given.kernels
    if given.precision:
        os.environ["NASJAX_BENCHMARK_PRECISION"] = given.precision
    if given.eager:
        os.environ["NASJAX_BENCHMARK_EAGER"] = "1"
    # As the command line runs, and with room on the GPU for the peer.
    ask_for_repeatable_sums()
    share_the_gpu()
    # Compilation is among the things measured.
    jax.config.update("jax_enable_compilation_cache", False)
    if not shares_the_device():
        parser.error("only one of JAX and PyTorch sees the GPU. Install both for CUDA, or set JAX_PLATFORMS=cpu.")
    devices = f"{jax.device_count()} {jax.devices()[0].device_kind}"
    print(
        f"jax {jax.__version__} on {devices}, {2e-9 * matrix_rate():.0f} GFLOP/s, kernels {kernels_used(lowering())}."
    )
    print(f"torch {torch.__version__} on {PEER_DEVICE}, {torch.get_num_threads()} threads.\n")
    print(header())
    for name in given.cases or CASES:
        for row in CASES[name]():
            rows.append(row)
            print(line_of(row), flush=True)
            if given.json:
                given.json.write_text(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
