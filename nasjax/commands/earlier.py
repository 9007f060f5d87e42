"""What an earlier run left: its model, its examples, and the data that it was trained on."""

import contextlib
import dataclasses
import functools
import logging
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nasjax.commands.domains import asked_by
from nasjax.commands.folders import absolute
from nasjax.data import loading
from nasjax.data.dataset import Dataset, Examples, Origin, Split, origin_of
from nasjax.data.reading import NONE, Asked, Form
from nasjax.data.seen import Seen
from nasjax.errors import DataWarning, InputError
from nasjax.graph.flax_operation import Make
from nasjax.importing import Late
from nasjax.models.evaluation import Predictions, predictions_of
from nasjax.models.model import Model, read_model
from nasjax.models.past import Record, record_beside
from nasjax.settings.config import Config
from nasjax.settings.overrides import as_stored
from nasjax.storage import manifests
from nasjax.storage.archives import LANGUAGE_MODEL, kind_of
from nasjax.storage.configuration import holds_run, read_unedited
from nasjax.storage.folder import TRAINED
from nasjax.storage.older.examples import Kept, kept_beside, seen_from, split_again, with_todays_reading
from nasjax.storage.result import read_summary

if TYPE_CHECKING:
    from nasjax.models.language_model import LanguageModel

#: Below a file's folder, the one above it, and the working directory.
_NEARBY = ("", "*/", "runs/*/", "*/trained/", "runs/*/trained/")
_log = logging.getLogger("nasjax")


def model_file(source: Path) -> Path:
    """Find the model's file. A folder's is that of a later `nasjax train`, if there was one."""
    return next((path for path in (source, source / TRAINED / "model.npz") if path.is_file()), source / "model.npz")


def load_model(source: str | os.PathLike[str], *, operations: Mapping[str, Make] | None = None) -> Any:
    """Read a trained model.

    Args:
        source: A `model.npz` file, or a run's folder. A folder gives the model of a later `nasjax train` if it has one.
        operations: Your own operations of cells, as the network was given them. A file holds no code.

    Returns:
        The `Model`, or a `LanguageModel` if the run was of a pretrained one.
    """
    if (earlier := Earlier(Path(source).expanduser().absolute(), operations or {})).language_model:
        return earlier.language_model
    model = earlier.model
    for layer in model.graph:
        if layer.module:
            layer.module.require_code()
    return model


@dataclasses.dataclass(frozen=True)
class Earlier:
    """An earlier run, which is read as far as it is needed. `source` is its folder, or a model's file."""

    source: Path
    operations: Mapping[str, Make] = dataclasses.field(default_factory=dict, hash=False)

    @functools.cached_property
    def file(self) -> Path:
        return model_file(self.source.expanduser())

    @functools.cached_property
    def language_model(self) -> "LanguageModel | None":
        is_one = kind_of(self.file) == LANGUAGE_MODEL
        return Late("nasjax.models.language_model").read_language_model(self.file) if is_one else None

    @functools.cached_property
    def model(self) -> Model:
        path, source = self.source.expanduser(), self.source
        if not path.exists():
            raise InputError(f"{source} holds no trained model. It does not exist.")
        if not self.file.is_file():
            raise InputError(
                f"{source} holds no trained model. Finish the run with `nasjax resume {source}`, or use `nasjax train`."
            )
        model, best = read_model(self.file, self.operations), read_summary(path).get("best") if path.is_dir() else None
        if best and best["arch"] != model.arch:
            _log.warning(
                "%s is of another architecture than the run's best. Train that with: nasjax train %s", self.file, source
            )
        return dataclasses.replace(model, _past=self)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """Of the run that trained the model. Empty for a file that lies elsewhere."""
        return read_unedited(self.file.parent) if self.file.name == "model.npz" and holds_run(self.file.parent) else {}

    @functools.cached_property
    def config(self) -> Config:
        """The defaults, for a run from Python."""
        return as_stored(self.settings)[0] if "data" in self.settings else Config()

    @functools.cached_property
    def record(self) -> Record | None:
        return record_beside(self.file, self.model.digest)

    @functools.cached_property
    def kept(self) -> Kept:
        return Kept() if self.record else kept_beside(self.file)

    @functools.cached_property
    def unchanged_data(self) -> Dataset | None:
        """The run's source, read again."""
        if "data" not in self.settings or not self.model.graph:
            return None
        asked = asked_by(self.config, self.form if self.config.start_from else None)
        read = functools.cache(lambda: loading.loaded(asked))
        with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore", category=DataWarning):
            found = manifests.as_begun(self.file.parent, read, asked, may_have_grown=True)
            return found or (self.record and split_again(self.record.seen, read()))
        return None

    @functools.cached_property
    def examples(self) -> Examples | None:
        return self.kept.examples or (Examples.of(self.unchanged_data) if self.unchanged_data else None)

    @functools.cached_property
    def tested(self) -> tuple[Split, Origin] | None:
        """The test split, and where its examples came from."""
        is_read = "unchanged_data" in vars(self)
        if self.record and self.config.data and not self.model.signal and not is_read:
            # Reading a whole source of pictures takes several times as long.
            with contextlib.suppress(InputError):
                if found := manifests.tested_pictures(self.file.parent, Path(self.config.data), self.form):
                    return found
        test = self.examples and self.examples.test
        return test and (test, origin_of(self.unchanged_data))

    @functools.cached_property
    def seen(self) -> Seen | None:
        seen = self.record.seen if self.record else seen_from(self.kept, self.unchanged_data, self.model.classes)
        if seen is not None and "data" in self.settings and not self.file.with_name(manifests.FILE).exists():
            with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore", category=DataWarning):
                return with_todays_reading(
                    seen, self.unchanged_data, self.asked_for(self.config.data), self.file, self.model.classes
                )
        return seen

    @property
    def grouping(self) -> tuple[str, ...]:
        """The columns or the patterns that gave the run's groups."""
        given = self.config.input.groups
        return (self.record and self.record.grouping) or ((given,) if given not in ("", NONE) else ())

    @property
    def test(self) -> Predictions | None:
        """What the model says of its test split, or of as much of that as is left."""
        if self.record:
            return self.record.test
        split = self.examples and (self.unchanged_data or self.examples).test
        return split and predictions_of(self.model, split)

    @property
    def form(self) -> Form:
        """In which other data must be read, so that equal examples are equal arrays."""
        if not self.record and self.examples is None:
            return Form.of(self.model)
        shape = self.record.shape if self.record else self.examples.train.images.shape[1:]  # type: ignore[union-attr]
        return Form.of(self.model)._replace(shape=shape, signal=self.model.signal)

    def is_source(self, source: Any) -> bool:
        return absolute(str(source)) == self.config.data

    def asked_for(self, source: Any) -> Asked:
        """Read a source as the run did. Its file of labels and its names of columns are of its own source alone."""
        _, reading, finding = asked_by(self.config, self.form)
        if not self.is_source(source):
            reading = reading._replace(rate=None)
            finding = finding._replace(
                labels=None if finding.table else finding.labels,
                groups=None,
                columns=(),
            ).after(self.grouping, self.seen.groups if self.seen else ())
        return Asked(source, reading._replace(regress=self.model.regresses), finding)


def run_of(digest: str | None, file: Path) -> Earlier | None:
    """Find the run that trained the model in this file, if its folder lies nearby."""
    folder = file.absolute().parent
    for root in dict.fromkeys((folder, folder.parent, Path.cwd())) if digest else ():
        for found in (each for pattern in _NEARBY for each in sorted(root.glob(f"{pattern}model.npz"))):
            with contextlib.suppress(InputError, OSError):
                if holds_run(found.parent) and (earlier := Earlier(found)).model.digest == digest:
                    return earlier
    return None
