"""What an earlier run left: its model, its examples, and the data that it was trained on."""

import contextlib
import dataclasses
import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.data import seen as seeing
from nasjax.data import signatures
from nasjax.data.arrays import Form
from nasjax.data.images import Images
from nasjax.data.label_files import Finding
from nasjax.data.rules import Rules
from nasjax.data.seen import Home, Seen
from nasjax.errors import DataWarning, InputError
from nasjax.models import examples as kept_examples
from nasjax.models.examples import Examples, examples_beside
from nasjax.models.model import Model, load_model, model_file
from nasjax.settings.config import Config
from nasjax.settings.overrides import updated
from nasjax.storage.configuration import holds_run, read_unedited
from nasjax.storage.folder import fingerprint
from nasjax.workflows.domains import finding_of, read_images, rules_of
from nasjax.workflows.opening import absolute

#: Below a file's folder, the one above it, and the working directory.
_NEARBY = ("", "*/", "runs/*/", "*/trained/", "runs/*/trained/")


@dataclasses.dataclass(frozen=True)
class Earlier:
    """`source` is a run's folder, or a model's file."""

    source: Path

    @property
    def _file(self) -> Path:
        return model_file(self.source.expanduser())

    @functools.cached_property
    def model(self) -> Model:
        model = load_model(self.source)
        model.require_images()
        return model

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """Of the run that trained the model. Empty for a file that lies elsewhere."""
        return (
            read_unedited(self._file.parent) if self._file.name == "model.npz" and holds_run(self._file.parent) else {}
        )

    @functools.cached_property
    def config(self) -> Config:
        """The defaults, for a run from Python."""
        return updated(Config(), self.settings) if "data" in self.settings else Config()

    @functools.cached_property
    def examples(self) -> Examples | None:
        """A run of format 1 kept none, so its data is read again if it is still the same."""
        if (kept := examples_beside(self._file)) is not None:
            return kept
        return None if self.unchanged_data is None else Examples.of(self.unchanged_data)

    @functools.cached_property
    def unchanged_data(self) -> Images | None:
        if "data" not in self.settings:
            return None
        try:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                data = read_images(self.config)
        except InputError:
            return None
        return data if fingerprint(data) == self.settings["data_fingerprint"] else None

    @functools.cached_property
    def seen(self) -> Seen | None:
        """An earlier format kept digests at most. The rest is found from its data, or from what it kept of that."""
        if (kept := kept_examples.seen_beside(self._file, self.model.digest)) is not None or self.examples is None:
            return kept
        own, trained = Seen.of(self.unchanged_data or self.examples, self.model.classes), self.trained_on
        lacking = signatures.only_digests(np.setdiff1d(trained, own.signatures.digests))
        blank = np.zeros(len(lacking.digests), np.uint64)
        own = seeing.joined(own, Seen(lacking, blank, blank, blank.astype(np.int8)))
        is_trained = (own.homes == Home.TRAIN) | np.isin(own.signatures.digests, trained)
        # Its splits may hold copies of what it trained on.
        is_trained[~is_trained] = own.at(is_trained).homes_of(own.at(~is_trained)) == Home.TRAIN
        return own._replace(homes=np.where(is_trained, Home.TRAIN, own.homes)).compact()

    @functools.cached_property
    def trained_on(self) -> np.ndarray:
        """The digests by which formats 1 and 2 knew it."""
        if len(kept := kept_examples.trained_on_beside(self._file)) or self.unchanged_data is None:
            return kept
        return signatures.contents(self.unchanged_data.train.images)

    @property
    def form(self) -> Form:
        """In which other data must be read, so that equal examples are equal arrays."""
        shape = self.model.network.input_shape if self.examples is None else self.examples.train.images.shape[1:]
        return Form(shape, tuple(self.model.pixels["range"].tolist()), self.model.signal, self.model.classes)

    def is_source(self, source: Any) -> bool:
        return absolute(str(source)) == self.config.data

    def rules_for(self, source: Any) -> Rules:
        own = rules_of(self.config)
        return own if self.is_source(source) else rules_of(Config(input=self.config.input))._replace(whole=own.whole)

    def finding(self, source: Any) -> Finding:
        """As the run had it. Its file of labels and its groups are of its own source alone."""
        own = finding_of(self.config)
        return own if self.is_source(source) else own._replace(labels=None, groups=None, columns=())


def run_of(digest: str | None, file: Path) -> Earlier | None:
    """The run that trained the model in this file, if its folder lies nearby."""
    folder = file.absolute().parent
    for root in dict.fromkeys((folder, folder.parent, Path.cwd())) if digest else ():
        for found in (each for pattern in _NEARBY for each in sorted(root.glob(f"{pattern}model.npz"))):
            with contextlib.suppress(InputError, OSError):
                if holds_run(found.parent) and (earlier := Earlier(found)).model.digest == digest:
                    return earlier
    return None
