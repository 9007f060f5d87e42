"""Every setting of a run from the command line. `config.toml` holds them under the same names."""

import dataclasses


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
    stem: str = "cifar"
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
    *("columns", "inputs", "groups", "near_copies", "exact_labels"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """A network and its recipe. With both `steps` and `epochs`, the shorter holds."""

    channels: int = 16
    cells: int = 3
    hidden: int = 128
    steps: int | None = None
    epochs: float | None = None
    batch_size: int = 64
    lanes: int = 1
    method: str = "nesterov"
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
    complementation: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Proposal:
    """Keyword arguments of the searcher."""

    initial: int | None = None
    pool: str | None = None
    pool_size: int | None = None
    exploration: float | None = None
    moments: str | None = None
    encoder: str | None = None
    epochs: int | None = None
    full_marks: float | None = None
    population: int | None = None
    tournament: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Latent:
    """E2NAS. With no `gamma`, it follows the schedule of steepness `b`. `vae` is the file of a trained one."""

    gamma: float | None = None
    b: float = 10.0
    epsilon: float = 0.5
    rate: float = 0.1
    vae: str | None = None
    vae_steps: int = 1500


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
    """

    seconds: float = 300.0
    search_share: float = 0.12
    halving_share: float = 0.2
    choose: tuple[str, ...] = ()
    candidates: int = 800
    train_on_validation: bool = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """What a time limit and an accelerator were turned into. It overrides the settings that it scales.

    Attributes:
        lanes: Of the search, or of a table's training. Until there is a `dispatch`, the most that may be chosen.
        dispatch: The steps in one piece of a search's work.
    """

    search_steps: int | None = None
    validation_size: int | None = None
    final_steps: int | None = None
    search_seconds: float | None = None
    work_seconds: float | None = None
    finalists: int | None = None
    lanes: int | None = None
    dispatch: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Device:
    """The fields of `Lowering` that change no result beyond rounding."""

    branch_free: bool | None = None
    native: bool | None = None
    rematerialise: bool = True
    chunk: int | None = None
    kernels: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """`search` is the training that scores cells. `final` is that of the winner, and of a table's rows."""

    command: str = "search"
    preset: str | None = None
    data: str | None = None
    table: str | None = None
    metric: str | None = None
    minimize: bool = False
    arch: str | None = None
    space: str | None = None
    searcher: str = "bonas-plus"
    evaluator: str = "shared"
    budget: int = 100
    #: Whether a time limit must keep the budget, because the user gave it.
    exact_budget: bool = False
    batch: int = 5
    seed: int = 0
    #: False in runs begun in format 1, whose later trainings drew on keys of the search.
    separate_seeds: bool = True
    #: That in which the run began, whose choice of examples and splits it keeps.
    data_format: int = 3
    max_params: float | None = None
    max_macs: float | None = None
    #: The file that the next three are of. None is `onnx`.
    deploy: str | None = None
    max_flash: float | None = None
    max_ram: float | None = None
    max_latency: float | None = None
    #: A user's own measurement, as `FILE.py:FUNCTION` or `MODULE:FUNCTION`.
    latency_function: str | None = None
    #: Of the model that guides the search. They are fitted when a run begins.
    latency_prices: tuple[float, ...] | None = None
    #: An earlier run, whose weights a training goes on from.
    start_from: str | None = None
    limits: tuple[str, ...] = ()
    pareto: str | None = None
    #: The columns of a table that are its choices.
    choices: tuple[str, ...] = ()
    workers: int = 1
    confirm: int = 0
    confirm_share: float = 0.25
    train: bool = True
    repeats: int = 1
    shard: str = "1/1"
    time_limit: float | None = None
    precision: str = "float32"
    checkpoint_seconds: float = 120.0
    cell: Cell = Cell()
    input: Input = Input()
    search: TrainingSettings = TrainingSettings()
    final: TrainingSettings = TrainingSettings()
    sharing: Sharing = Sharing()
    proposal: Proposal = Proposal()
    e2nas: Latent = Latent()
    auto: Auto = Auto()
    plan: Plan = Plan()
    device: Device = Device()
