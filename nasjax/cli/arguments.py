"""The flags of each command. Nothing here imports JAX."""

import dataclasses
from pathlib import Path
from typing import Annotated

import tyro
from tyro.conf import Positional, UseAppendAction


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    config: Path | None = None
    """A TOML file of settings, such as a run's config.toml. Flags override it."""
    set: Annotated[UseAppendAction[list[str]], tyro.conf.arg(metavar="KEY=VALUE")] = dataclasses.field(
        default_factory=list
    )
    """Any setting of config.toml, such as final.steps=2000. May be repeated."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Common(Settings):
    out: Path | None = None
    """The folder for the run. The same command resumes it."""
    seed: int | None = None
    """Decides every random draw. By default 0."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    max_params: float | None = None
    """Try only networks that have at most this many parameters."""
    max_macs: float | None = None
    """Likewise for multiply-adds."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileLimits(Limits):
    deploy: str | None = None
    """The kind of file whose flash, RAM and latency are limited: onnx (the default), onnx-int8, tflite or c."""
    target: str | None = None
    """The core that C runs on: cortex-m0, cortex-m4 or cortex-m7."""
    clock: str | None = None
    """That core's clock, such as 80MHz."""
    max_flash: str | None = None
    """The most that the file may take, such as 45kB or 64KiB. TFLite Micro's own code adds 47 to 98 kB."""
    max_ram: str | None = None
    """Likewise for C's arena and stack, TFLite Micro's arena, or an ONNX file's activations."""
    max_latency: str | None = None
    """The most that one example may take on the target, or on one thread of this machine, such as 2ms."""
    latency_function: Annotated[str | None, tyro.conf.arg(metavar="FILE.py:FUNCTION")] = None
    """Your own measurement of that, from a file's path to seconds."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Delivering(FileLimits):
    time_limit: str | None = None
    """Plan to end in about this long, such as 300, 5m or 2h."""
    pretrained: Annotated[str | None, tyro.conf.arg(metavar="NAME|FOLDER|none")] = None
    """Cut the network from mobilenetv3_small_100, mobilenetv3_small_050 or resnet18. By default the data decides."""
    unlabelled: Annotated[str | None, tyro.conf.arg(metavar="SRC")] = None
    """More images, in a folder, a zip or an array. The whole pretrained network labels them for the winner."""
    start_from: Annotated[Path | None, tyro.conf.arg(name="from")] = None
    """Go on from this run's network and weights, on more data or with added classes."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    labels: str | None = None
    """A CSV file with each file's name and label, and optionally its split and group; or with spans of time; or a
    manifest. folders or subfolders says that those are the classes."""
    signal: bool = False
    """The examples are signals: arrays of (examples, time, channels), or logs. Sound needs no such flag."""
    window: str | None = None
    """Cut recordings into examples of this length, such as 2s or 128 steps. By default the search chooses it."""
    rate: str | None = None
    """In hertz: the rate of logs without a clock, and the one that all recordings are brought to."""
    regress: bool = False
    """The labels are numbers to predict. Fractions imply it."""
    size: str | None = None
    """Resize the images, such as 32 or 32x48, or resample the signals to so many steps."""
    columns: Annotated[str | None, tyro.conf.arg(metavar="NAME,...")] = None
    """Names for the columns of files without a header. - skips one."""
    inputs: Annotated[str | None, tyro.conf.arg(metavar="NAME,...")] = None
    """The columns that are a signal's channels. By default all that hold a sensor's readings."""
    groups: Annotated[str | None, tyro.conf.arg(metavar="COLUMN|PATTERN")] = None
    """What keeps one person's examples in one split: a column, a regular expression with a group that is read from
    each path, or none. By default it is recognised."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnData(Reading):
    data: str | None = None
    """A folder or a .zip of examples, a long log or sound, an .npz, IDX files, CIFAR's archive or text;
    or digits, cifar10, cifar100, fashion-mnist or ptb."""
    preset: str | None = None
    """auto (the default on your images), quick (on the digits), small (for cells and text), paper, or lstm-12k."""
    channels: int | None = None
    """The width of a network of cells. It selects the preset small."""
    cells: int | None = None
    """Its depth, likewise."""
    stem: str | None = None
    """cifar (the default), or imagenet: NASNet's three convolutions of stride 2, for images of 224 pixels."""
    flip: bool = False
    """Mirror training images at random. The preset auto otherwise decides from the data."""
    no_flip: bool = False
    """Never mirror them."""
    balance: bool = False
    """Make unbalanced classes count alike, as the preset auto does."""
    no_balance: bool = False
    """Keep plain accuracy as the goal."""
    precision: str | None = None
    """float32 or bfloat16."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnTable:
    table: str | None = None
    """A CSV with an arch column or a column for each choice, Optuna's trials, or the embedded lstm-small."""
    choices: str | None = None
    """The columns that are its choices, joined by commas."""
    metric: str | None = None
    """The table's column to search."""
    minimize: bool = False
    """Lower values of the metric are better."""
    limit: Annotated[UseAppendAction[list[str]], tyro.conf.arg(metavar="COLUMN=MOST")] = dataclasses.field(
        default_factory=list
    )
    """Try only the rows within this limit. May be repeated."""
    space: str | None = None
    """convnet, nasnet, nb201 or recurrent. A table's is recognised, and may also be nb101 or choices."""
    budget: int | None = None
    """How many distinct architectures to evaluate."""
    batch: int | None = None
    """How many in a round."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Delivering, OnTable, OnData, Common):
    """Search data or a table. With neither, the embedded handwritten digits."""

    searcher: str | None = None
    """bonas-plus (the default), bonas, e2nas, local, evolution or random."""
    evaluator: str | None = None
    """shared weights (the default), or a short training of each cell alone."""
    pareto: str | None = None
    """Search for the front of score against this cost: params, macs, flash, ram, latency, or a table's column."""
    confirm: int | None = None
    """Train this many of the best alone, and choose among them."""
    workers: int | None = None
    """Train this many networks at once. The trials are the same. By default one for each core, if they are small."""
    no_train: bool = False
    """Stop before the winner is trained."""
    gamma: float | None = None
    """E2NAS: a constant weight of novelty, instead of the schedule."""
    b: float | None = None
    """E2NAS: the steepness of that schedule."""
    epsilon: float | None = None
    """E2NAS: the weight of complementation."""
    vae: str | None = None
    """E2NAS: reuse the VAE of this run."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resume:
    """Carry on a run from its last checkpoint."""

    folder: Positional[Path]
    """The run's folder."""
    budget: int | None = None
    """A larger budget."""
    data: str | None = None
    """Where the data or the table is, if it has moved."""
    latency_function: Annotated[str | None, tyro.conf.arg(metavar="FILE.py:FUNCTION")] = None
    """The run's own measurement of latency, if it had one. Code runs only when the command names it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compare(Limits, OnTable, Common):
    """Run searchers side by side on a table."""

    searchers: str | None = None
    """Names joined by commas. By default bonas-plus,local,evolution,random."""
    seeds: int | None = None
    """Runs of each. By default 20."""
    report: str | None = None
    """Another column, such as the test score, to give for the row that each search ends with."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Describe:
    """Give an architecture's parameters, multiply-adds, flash, RAM and latency."""

    arch: Positional[str]
    """In any space's notation."""
    channels: int | None = None
    """By default 36, or 16 for nb201. The hidden size of a recurrent cell, by default 850."""
    cells: int | None = None
    """By default 20, or 5 in each stage for nb201."""
    classes: int | None = None
    """By default 10. The vocabulary of a recurrent cell, by default 10,000."""
    input: str | None = None
    """Height, width and channels. By default 32x32x3, or a convnet's own side."""
    stem_stride: int = 1
    """The stride of the first convolution."""
    stem: str = "cifar"
    """With imagenet, NASNet's network for that: by default 48 channels, 14 cells, 224x224x3 and 1,000 classes."""
    deploy: str | None = None
    """The file whose flash, RAM and latency are shown: onnx (the default), onnx-int8, tflite or c."""
    target: str | None = None
    """For C, the core whose instructions are shown: cortex-m0, cortex-m4 or cortex-m7."""
    clock: str | None = None
    """That core's clock, such as 80MHz, for the latency."""
    json: bool = False
    """Print JSON."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Train(Delivering, OnData, Common):
    """Train a search's winner again, or any architecture, and test it."""

    folder: Positional[Path | None] = None
    """A search's folder."""
    arch: str | None = None
    """An architecture, in its space's notation."""
    space: str | None = None
    """By default recognised from the notation."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predict:
    """Classify images or signals with a trained model, or predict their numbers, as CSV."""

    folder: Positional[Path]
    """The run's folder, or a model.npz."""
    images: Positional[list[Path]]
    """Files of examples, folders or .zip files of them, or an .npy or .npz of many."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Export:
    """Write a trained model of images or signals as ONNX, TFLite or C, and run that file."""

    folder: Positional[Path]
    """The run's folder, or a model.npz."""
    out: Path | None = None
    """An .onnx, .tflite or .c file. By default the one that the run was for, in its folder."""
    int8: bool = False
    """ONNX with 8-bit integers, as TFLite and C always are."""
    data: str | None = None
    """Calibrate the integers on this, and not as the training did."""
    json: bool = False
    """Print the file's path, costs and score as JSON."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluate:
    """Score a trained model or an exported file: accuracy, each class's figures and the confusion matrix."""

    model: Positional[Path]
    """The run's folder, a model.npz, or an .onnx, .tflite or .c file."""
    data: str | None = None
    """Labelled examples. By default the run's test split."""
    split: str | None = None
    """train, validation, test or all. By default the data's test split, or all that the model has not seen."""
    labels: str | None = None
    """A CSV file with each file's name and label."""
    groups: Annotated[str | None, tyro.conf.arg(metavar="COLUMN|PATTERN")] = None
    """What names each example's person or object, or none. By default they are found as the run found its own."""
    set: Annotated[UseAppendAction[list[str]], tyro.conf.arg(metavar="KEY=VALUE")] = dataclasses.field(
        default_factory=list
    )
    """input.label_columns or input.skip_damaged. By default the run's."""
    json: bool = False
    """Print JSON."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """Write report.html in a run's folder, also while it runs."""

    folder: Positional[Path]
    """The run's folder."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Data(Reading, Settings):
    """Say what a search would read from a source: its splits, classes, counts, columns and warnings."""

    data: Positional[str]
    """Anything that --data takes."""
    manifest: Annotated[Path | None, tyro.conf.arg(metavar="FILE.csv")] = None
    """Write each example's file, times, label, group and split. --labels takes that file back."""
    json: bool = False
    """Print JSON."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Doctor:
    """Check this machine: its devices, and whether they compute the right numbers."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableImport:
    """Convert the official NATS-Bench archive or NAS-Bench-101 TFRecord to a table."""

    source: Positional[Path]
    """The .tar, its unpacked folder, or the .tfrecord."""
    out: Path
    """The .csv or .csv.gz to write."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableBuild(FileLimits, OnData, Common):
    """Train a sample of cells alone, and write table.csv."""

    space: str | None = None
    """convnet, nasnet, nb201 or recurrent."""
    budget: int | None = None
    """How many cells."""
    repeats: int | None = None
    """Seeds for each cell."""
    shard: str | None = None
    """Train a part, such as 2/4, and join the parts' tables with cat."""
