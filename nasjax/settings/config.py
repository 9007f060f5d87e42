"""Every setting of a run from the command line. `config.toml` holds them under the same names."""

import dataclasses
from typing import Annotated

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, StringConstraints

#: One of a few words, in any case.
Word = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """The space. `size_shares` are those of the recurrent cells with `fewest_nodes` to `nodes` in a table."""

    operations: tuple[str, ...] | None = None
    separate_reduction: bool = False
    nodes: int = 7
    fewest_nodes: int | None = None
    size_shares: tuple[float, ...] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Input:
    """How the data is read and augmented. By default the stem strides images that are over 20 pixels a side."""

    size: tuple[int, ...] | None = None
    longest_side: int | None = None
    stem_stride: int | None = None
    stem: Word = "cifar"
    validation_share: float | None = None
    flip: bool = False
    turn: bool = False
    half_turn: bool = False
    crop: int = 0
    colour: float = 0.0
    vocabulary: int = 10_000
    length: int = 35
    labels: str | None = None
    label_columns: tuple[str, ...] = ()
    regress: bool = False
    signal: bool = False
    channels_first: bool | None = None
    skip_damaged: bool = False
    window: str | None = None
    rate: PositiveFloat | None = None
    columns: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    groups: str = ""
    near_copies: bool = True
    exact_labels: bool = False
    #: Whether unbalanced classes count alike, in the training and in the scores that decide.
    balance: bool = False


#: The settings of `Input` that say what the data is, whatever is trained on it.
OF_THE_SOURCE = (
    *("labels", "label_columns", "regress", "signal", "channels_first", "skip_damaged"),
    *("columns", "inputs", "groups", "near_copies", "exact_labels", "window", "rate"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """A network and its recipe. With both `steps` and `epochs`, the shorter holds."""

    channels: int = 16
    cells: int = 3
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
    """Arguments of `evaluators.shared`."""

    references: int = 2
    fine_tuning: float = 0.2
    settled_after: int = 1500
    size_prior: float = 0.0
    complementation: bool = False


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

    Its `fine_tuning` and `size_prior` are those of `Sharing`.
    """

    gamma: float | None = None
    b: float = 10.0
    epsilon: float = 0.5
    rate: float = 0.1
    exploring: float = 0.8
    rivals: int = 3
    vae: str | None = None
    vae_steps: PositiveInt = 1500


@dataclasses.dataclass(frozen=True, kw_only=True)
class Auto:
    """A search of whole networks.

    Attributes:
        seconds: The work without a time limit, in about the seconds that it takes on two cores.
        search_share: Of the training time, for the trials. The winner gets what this and the next leave.
        halving_share: For successive halving among the best `confirm`.
        choose: Which of the `input` settings `crop`, `flip`, `turn`, `half_turn` and `colour` are left to the data.
        candidates: How many networks `bonas-plus` chooses among. On an accelerator, those that the frame must hold.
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
    preset: Word | None = None
    data: str | None = None
    table: str | None = None
    metric: str | None = None
    minimize: bool = False
    arch: str | None = None
    space: Word | None = None
    searcher: Word = "bonas-plus"
    evaluator: Word = "shared"
    #: None leaves it to the time limit.
    budget: PositiveInt | None = 100
    batch: PositiveInt = 5
    seed: NonNegativeInt = 0
    max_params: PositiveFloat | None = None
    max_macs: PositiveFloat | None = None
    #: The kind of file whose flash, RAM and latency are limited. None is `onnx`.
    deploy: Word | None = None
    #: The core that standalone C runs on, and its clock in hertz.
    target: Word | None = None
    clock: PositiveFloat | None = None
    max_flash: PositiveFloat | None = None
    max_ram: PositiveFloat | None = None
    max_latency: PositiveFloat | None = None
    #: A user's own measurement, as `FILE.py:FUNCTION` or `MODULE:FUNCTION`.
    latency_function: str | None = None
    #: An earlier run, whose weights a training goes on from.
    start_from: str | None = None
    #: A network's name or folder, `none`, or `auto` to decide from the data.
    pretrained: str = "auto"
    #: Images for a teacher to label.
    unlabelled: str | None = None
    limits: tuple[str, ...] = ()
    pareto: str | None = None
    #: The columns of a table that are its choices.
    choices: tuple[str, ...] = ()
    #: None is one for each core, where that helps.
    workers: PositiveInt | None = None
    confirm: NonNegativeInt = 0
    confirm_share: PositiveFloat = 0.25
    train: bool = True
    repeats: PositiveInt = 1
    shard: str = "1/1"
    time_limit: PositiveFloat | None = None
    precision: Word = "float32"
    checkpoint_seconds: NonNegativeFloat = 120.0
    cell: Cell = Cell()
    input: Input = Input()
    search: TrainingSettings = TrainingSettings()
    final: TrainingSettings = TrainingSettings()
    sharing: Sharing = Sharing()
    proposal: Proposal = Proposal()
    e2nas: Latent = Latent()
    auto: Auto = Auto()
    device: Device = Device()

    @property
    def needs_vae(self) -> bool:
        return self.searcher == "e2nas" or self.proposal.encoder == "vae"
