"""Every setting of a command, declared once with its flag. `config.toml` holds them under the same names."""

import dataclasses
from typing import Annotated, NamedTuple

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, StringConstraints

#: One of a few words, in any case.
Word = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
#: The commands that offer a flag.
_SEARCH, _BUILD = ("search",), ("table build",)
_DELIVERING = ("search", "train")
_TRAINING = (*_DELIVERING, *_BUILD)
_READING, _ON_A_TABLE, _RUNNING = (*_TRAINING, "data"), ("search", "compare"), (*_TRAINING, "compare")
_PRICING = (*_TRAINING, "describe")


class Flag(NamedTuple):
    """Offers a setting to some commands. The flag and the keyword have the setting's last name, or else `keyword`."""

    commands: tuple[str, ...]
    help: str
    metavar: str | None = None
    keyword: str | None = None
    is_repeated: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """The space of cells. `size_shares` are those of the recurrent cells with `fewest_nodes` to `nodes` in a table."""

    operations: tuple[str, ...] | None = None
    separate_reduction: bool = False
    nodes: int = 7
    fewest_nodes: int | None = None
    size_shares: tuple[float, ...] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Input:
    """How the data is read and augmented. By default the stem strides images that are over 20 pixels a side."""

    size: Annotated[
        tuple[int, ...] | None,
        Flag(_READING, "Resize the images, such as 32 or 32x48, or resample the signals to so many steps."),
    ] = None
    longest_side: int | None = None
    stem_stride: int | None = None
    stem: Annotated[
        Word, Flag(_TRAINING, "cifar (the default), or imagenet: NASNet's three convolutions of stride 2.")
    ] = "cifar"
    validation_share: float | None = None
    flip: Annotated[
        bool, Flag(_TRAINING, "Mirror training images at random, or never. By default the preset auto asks the data.")
    ] = False
    turn: bool = False
    half_turn: bool = False
    crop: int = 0
    colour: float = 0.0
    vocabulary: int = 10_000
    length: int = 35
    labels: Annotated[
        str | None,
        Flag(
            _READING,
            "A CSV file with each file's name and label, and optionally its split and group; or with spans of time;"
            " or a manifest. folders or subfolders says that those are the classes.",
        ),
    ] = None
    label_columns: tuple[str, ...] = ()
    regress: Annotated[bool, Flag(_READING, "The labels are numbers to predict. Fractions imply it.")] = False
    signal: Annotated[
        bool,
        Flag(_READING, "The examples are signals: arrays of (examples, time, channels), or logs. Sound implies it."),
    ] = False
    channels_first: bool | None = None
    skip_damaged: bool = False
    window: Annotated[
        str | None,
        Flag(_READING, "Cut recordings into examples of this length, such as 2s or 128. By default it is searched."),
    ] = None
    rate: Annotated[
        PositiveFloat | None,
        Flag(_READING, "In hertz: the rate of logs without a clock, and the one that all recordings are brought to."),
    ] = None
    columns: Annotated[
        tuple[str, ...], Flag(_READING, "Names for the columns of files without a header. - skips one.", "NAME,...")
    ] = ()
    inputs: Annotated[
        tuple[str, ...],
        Flag(_READING, "The columns that are a signal's channels. By default all of a sensor's.", "NAME,..."),
    ] = ()
    groups: Annotated[
        str,
        Flag(
            _READING,
            "What keeps one person's examples in one split: a column, a regular expression with a group that is"
            " read from each path, or none. By default it is recognised.",
            "COLUMN|PATTERN",
        ),
    ] = ""
    background: Annotated[
        tuple[str, ...],
        Flag(_DELIVERING, "The classes that are no event, or none. By default they are recognised.", "CLASS,..."),
    ] = ()
    near_copies: bool = True
    exact_labels: bool = False
    balance: Annotated[
        bool, Flag(_TRAINING, "Make unbalanced classes count alike, as the preset auto does, or keep plain accuracy.")
    ] = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """A network and its recipe. With both `steps` and `epochs`, the shorter holds."""

    channels: Annotated[int, Flag(_TRAINING, "The width of a network of cells. It selects the preset small.")] = 16
    cells: Annotated[int, Flag(_TRAINING, "The depth of a network of cells. It selects the preset small.")] = 3
    hidden: int = 128
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    batch_size: int = 64
    lanes: PositiveInt = 1
    method: Word = "nesterov"
    rate: float = 0.1
    final_rate: float = 0.0
    warmup: float = 0.05
    momentum: float = 0.9
    weight_decay: float = 3e-4
    clip: float = 5.0
    cutout: int = 0
    mixup: float = 0.0
    drop_path: float = 0.0
    auxiliary_weight: float = 0.0
    label_smoothing: float = 0.0
    dropout: float = 0.4
    validation_size: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sharing:
    """Arguments of `evaluators.shared`, and the `proxies` that sharpen its scores, or that `--evaluator proxy` uses.

    Those first score `screened` cells, or more for a large budget. The trials choose among the best quarter.
    """

    references: int = 2
    fine_tuning: float = 0.2
    settled_after: int = 1500
    size_prior: float = 0.0
    rate_by_size: bool = False
    complementation: bool = False
    proxies: tuple[Word, ...] = ()
    screened: NonNegativeInt = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Proposal:
    """Keyword arguments of the searcher."""

    initial: int | None = None
    pool: Word | None = None
    pool_size: int | None = None
    exploration: float | None = None
    moments: Word | None = None
    encoder: Word | None = None
    epochs: int | None = None
    full_marks: float | None = None
    population: int | None = None
    tournament: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Latent:
    """E2NAS. With no `gamma`, it follows the schedule of steepness `b`. `vae` is the file of a trained one.

    Its `fine_tuning`, `size_prior` and `rate_by_size` are those of `Sharing`.
    """

    gamma: Annotated[float | None, Flag(_SEARCH, "E2NAS: a constant weight of novelty, instead of the schedule.")] = (
        None
    )
    b: Annotated[float, Flag(_SEARCH, "E2NAS: the steepness of that schedule.")] = 10.0
    epsilon: Annotated[float, Flag(_SEARCH, "E2NAS: the weight of complementation.")] = 0.5
    rate: float = 0.1
    exploring: float = 0.8
    rivals: int = 3
    vae: Annotated[str | None, Flag(_SEARCH, "E2NAS: reuse the VAE of this run.")] = None
    vae_steps: PositiveInt = 1500


@dataclasses.dataclass(frozen=True, kw_only=True)
class Darts:
    """Arguments of `darts`."""

    dirichlet: Annotated[bool, Flag(_SEARCH, "DARTS: learn a Dirichlet distribution of mixtures, as DrNAS does.")] = (
        False
    )
    rate: PositiveFloat | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Auto:
    """The settings of a search of whole networks.

    Attributes:
        seconds: The work without a time limit, in about the seconds that it takes on two cores.
        search_share: Of the training time, for the trials. The winner gets what this and the next leave.
        halving_share: For successive halving among the best `confirm`.
        choose: Which of the `input` settings `crop`, `flip`, `turn`, `half_turn` and `colour` are left to the data.
        candidates: How many networks the guided searcher chooses among. On an accelerator, the frame holds these.
        train_on_validation: Whether the winner also trains on three quarters of the validation split.
        fine_tuning: The share of the learning rate at which pretrained weights train. Many examples raise it.
        longest_side: Of the images that a network which trains from scratch may read.
        front_ends: Whether a search on signals chooses among front ends and dilations, and cross-validates small sets.
    """

    seconds: PositiveFloat = 300.0
    search_share: PositiveFloat = 0.12
    halving_share: NonNegativeFloat = 0.2
    choose: tuple[Word, ...] = ()
    candidates: PositiveInt = 800
    train_on_validation: bool = True
    fine_tuning: PositiveFloat = 0.05
    longest_side: PositiveInt | None = None
    front_ends: bool = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class Device:
    """The fields of `Lowering` that change no result beyond rounding."""

    branch_free: bool | None = None
    native: bool | None = None
    rematerialise: bool = True
    chunk: int | None = None
    kernels: Word | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """`search` is the training that scores cells. `final` is that of the winner, and of a table's rows."""

    command: Word = "search"
    preset: Annotated[
        Word | None,
        Flag(_TRAINING, "auto (the default on your data), quick (the digits), small (cells, text), paper or lstm-12k."),
    ] = None
    data: Annotated[
        str | None,
        Flag(
            (*_TRAINING, "resume"),
            "A folder or a .zip of examples, a long log or sound, an .npz, IDX files, CIFAR's archive or text;"
            " or digits, cifar10, cifar100, fashion-mnist or ptb.",
        ),
    ] = None
    table: Annotated[
        str | None,
        Flag(_ON_A_TABLE, "A CSV with an arch column or a column for each choice, Optuna's trials, or lstm-small."),
    ] = None
    metric: Annotated[str | None, Flag(_ON_A_TABLE, "The table's column to search.")] = None
    minimize: Annotated[bool, Flag(_ON_A_TABLE, "Lower values of the metric are better.")] = False
    arch: Annotated[str | None, Flag(("train",), "An architecture, in its space's notation.")] = None
    space: Annotated[
        Word | None,
        Flag(_RUNNING, "convnet, nasnet, nb201 or recurrent. A table's or an architecture's is recognised."),
    ] = None
    searcher: Annotated[
        Word,
        Flag(
            _SEARCH,
            "bonas-plus, bonas, e2nas, darts, hyperband, local, evolution or random. The default, auto, starts whole"
            " networks from templates, and is bonas-plus elsewhere.",
        ),
    ] = "auto"
    evaluator: Annotated[
        Word, Flag(_SEARCH, "shared weights (the default), a short training of each cell alone, or a zero-cost proxy.")
    ] = "shared"
    #: None leaves it to the time limit.
    budget: Annotated[
        PositiveInt | None,
        Flag((*_ON_A_TABLE, *_BUILD, "resume"), "How many architectures to evaluate. With --cost, what they may cost."),
    ] = 100
    batch: Annotated[PositiveInt, Flag(_ON_A_TABLE, "How many architectures are in a round.")] = 5
    seed: Annotated[NonNegativeInt, Flag(_RUNNING, "Decides every random draw. By default 0.")] = 0
    max_params: Annotated[PositiveFloat | None, Flag(_RUNNING, "The most parameters that a network may have.")] = None
    max_macs: Annotated[PositiveFloat | None, Flag(_RUNNING, "The most multiply-adds that a network may take.")] = None
    deploy: Annotated[
        Word | None,
        Flag(_PRICING, "The file that counts: onnx (the default), onnx-int8, tflite or c; for text, transformers."),
    ] = None
    target: Annotated[
        Word | None, Flag(_PRICING, "The core that C runs on: cortex-m0, cortex-m4, cortex-m7, cortex-m33 or rv32imc.")
    ] = None
    clock: Annotated[PositiveFloat | None, Flag(_PRICING, "That core's clock, such as 80MHz.")] = None
    max_flash: Annotated[
        PositiveFloat | None,
        Flag(_TRAINING, "The most that the file may take, such as 45kB. TFLite Micro's own code adds 47 to 98 kB."),
    ] = None
    max_ram: Annotated[
        PositiveFloat | None,
        Flag(_TRAINING, "The most for C's arena and stack, TFLite Micro's arena, or an ONNX file's activations."),
    ] = None
    max_latency: Annotated[
        PositiveFloat | None,
        Flag(_TRAINING, "The most that one example may take on the target, or on one thread here, such as 2ms."),
    ] = None
    latency_function: Annotated[
        str | None,
        Flag(
            (*_TRAINING, "resume"),
            "Your own measurement of latency, from a file's path to seconds. It runs only if the command names it.",
            "FILE.py:FUNCTION",
        ),
    ] = None
    start_from: Annotated[
        str | None,
        Flag(_DELIVERING, "Go on from this run's network and weights, on more data or with added classes.", "RUN"),
    ] = None
    pretrained: Annotated[
        str,
        Flag(
            _DELIVERING,
            "Cut from mobilenetv3_small_100, mobilenetv3_small_050 or resnet18; by default the data decides. For text,"
            " a GPT-2 or a Llama.",
            "NAME|FOLDER|none",
        ),
    ] = "auto"
    unlabelled: Annotated[
        str | None,
        Flag(_DELIVERING, "More images, in a folder, a zip or an array, which the whole pretrained network labels."),
    ] = None
    limits: Annotated[
        tuple[str, ...],
        Flag(
            _ON_A_TABLE,
            "Try only the rows within this limit. May be repeated.",
            "COLUMN=MOST",
            "limit",
            is_repeated=True,
        ),
    ] = ()
    fidelities: Annotated[
        tuple[str, ...],
        Flag(
            _ON_A_TABLE,
            "A cheaper column of the table, and what a trial of it costs. May be repeated.",
            "COLUMN=COST",
            "fidelity",
            is_repeated=True,
        ),
    ] = ()
    cost: Annotated[
        PositiveFloat | None, Flag(_ON_A_TABLE, "What a trial of the metric costs, such as its epochs.")
    ] = None
    pareto: Annotated[
        str | None,
        Flag(_SEARCH, "Search for the front of score against params, macs, flash, ram, latency, or a table's column."),
    ] = None
    choices: Annotated[
        tuple[str, ...], Flag(_ON_A_TABLE, "The table's columns that are its choices, joined by commas.")
    ] = ()
    workers: Annotated[
        PositiveInt | None,
        Flag(_SEARCH, "Train this many networks at once, with the same trials. By default one for each core."),
    ] = None
    confirm: Annotated[NonNegativeInt, Flag(_SEARCH, "Train this many of the best further, and choose among them.")] = 0
    confirm_share: PositiveFloat = 0.25
    train: Annotated[bool, Flag(_SEARCH, "Train the winner, which is the default, or stop before that.")] = True
    repeats: Annotated[PositiveInt, Flag(_BUILD, "Seeds for each cell.")] = 1
    shard: Annotated[str, Flag(_BUILD, "Train a part, such as 2/4, and join the parts' tables with cat.")] = "1/1"
    time_limit: Annotated[
        PositiveFloat | None, Flag(_DELIVERING, "Plan to end in about this long, such as 300, 5m or 2h.")
    ] = None
    precision: Annotated[Word, Flag(_TRAINING, "float32 or bfloat16.")] = "float32"
    checkpoint_seconds: NonNegativeFloat = 120.0
    cell: Cell = Cell()
    input: Input = Input()
    search: TrainingSettings = TrainingSettings()
    final: TrainingSettings = TrainingSettings()
    sharing: Sharing = Sharing()
    proposal: Proposal = Proposal()
    e2nas: Latent = Latent()
    darts: Darts = Darts()
    auto: Auto = Auto()
    device: Device = Device()

    @property
    def is_one_shot(self) -> bool:
        """Whether the searcher trains one supernet as it goes, and has no rounds."""
        return self.searcher in ("e2nas", "darts")

    @property
    def needs_vae(self) -> bool:
        return self.searcher == "e2nas" or self.proposal.encoder == "vae"
