"""A program written against a release works in every later one."""

import json

import pytest

from nasjax.networks import NASNetNetwork, NB201Network
from tests import public_api
from tests.helpers import ROOT

RELEASED = json.loads((ROOT / "tests" / "fixtures" / "released-api.json").read_text())
TODAY = public_api.snapshot()


def test_released_names_keep_their_arguments_and_new_arguments_are_optional():
    for name, arguments in RELEASED["names"].items():
        released, today = arguments.split(), TODAY["names"][name].split()
        positional = [argument for argument in released if not argument.startswith("*")]
        assert today[: len(positional)] == positional and set(released) <= set(today), name
        assert all("=" in argument for argument in set(today) - set(released)), name


def test_released_commands_keep_their_flags():
    for name, flags in RELEASED["flags"].items():
        assert set(flags.split()) <= set(TODAY["flags"][name].split()), name


@pytest.mark.parametrize("network", [NASNetNetwork, NB201Network])
def test_a_network_offers_nothing_of_the_engine(network):
    assert not {"stages", "fixed", "features", "choices", "operations"} & set(public_api.members(network))
