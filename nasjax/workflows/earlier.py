"""What an earlier run left: its model, its examples, and the data that it was trained on."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from nasjax.data.arrays import Form
from nasjax.data.images import Images
from nasjax.errors import InputError
from nasjax.models.examples import Examples, examples_beside
from nasjax.models.model import Model, load_model, model_file
from nasjax.settings.config import Config
from nasjax.settings.overrides import updated
from nasjax.storage.configuration import holds_run, read_unedited
from nasjax.storage.folder import fingerprint
from nasjax.workflows.domains import read_images
from nasjax.workflows.opening import absolute


@dataclasses.dataclass(frozen=True)
class Earlier:
    """`source` is a run's folder, or a model's file."""

    source: Path

    @functools.cached_property
    def model(self) -> Model:
        model = load_model(self.source)
        model.require_images()
        return model

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """Of the run that trained the model. Empty for a file that lies elsewhere."""
        file = model_file(self.source.expanduser())
        return read_unedited(file.parent) if file.name == "model.npz" and holds_run(file.parent) else {}

    @functools.cached_property
    def examples(self) -> Examples | None:
        """A run of format 1 kept none, so its data is read again if it is still the same."""
        if (kept := examples_beside(model_file(self.source.expanduser()))) is not None:
            return kept
        data = self.unchanged_data
        return None if data is None else Examples.of(data)

    @functools.cached_property
    def unchanged_data(self) -> Images | None:
        if "data" not in self.settings:
            return None
        try:
            data = read_images(updated(Config(), self.settings))
        except InputError:
            return None
        return data if fingerprint(data) == self.settings["data_fingerprint"] else None

    @property
    def form(self) -> Form:
        """In which other data must be read, so that equal examples are equal arrays."""
        shape = self.model.network.input_shape if self.examples is None else self.examples.train.images.shape[1:]
        span = tuple(self.model.pixels["range"].tolist())
        return Form(shape, span, self.model.signal, self.settings.get("data_format") == 1)

    def is_source(self, source: Any) -> bool:
        return absolute(str(source)) == self.settings.get("data")

    def finding(self, source: Any) -> dict[str, Any]:
        """The arguments of `read_like` that the run had. Its file of labels is of its own source alone."""
        given = self.settings.get("input", {})
        names = ("label_columns", "skip_damaged", *(["labels"] if self.is_source(source) else []))
        return {name: given[name] for name in names if name in given}
