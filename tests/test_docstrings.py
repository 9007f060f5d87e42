"""Every public name says what it takes and what it gives."""

import inspect

import pytest

from tests.public_api import public
from tools import api_reference
from tools.api_reference import docstring_of, docstring_of_member, entries, function_of, parameters, sections

PUBLIC = public()
#: A field is described by its class.
DESCRIBED = [name for name, value in PUBLIC.items() if inspect.isclass(value) or function_of(value)]


def faults(value, docstring):
    if not docstring or docstring.startswith(("Args:", "Attributes:", "Returns:")):
        yield "no summary"
    if isinstance(value, property):
        return
    found, is_class = sections(docstring), inspect.isclass(value)
    function = value if is_class else function_of(value)
    listed = entries(found.get("Args", "")) | entries(found.get("Attributes", ""))
    wanted = [each.name for each in parameters(function) if not each.name.startswith("_")]
    if missing := [name for name in wanted if not listed.get(name)]:
        yield f"not described: {missing}"
    if stale := [name for name in listed if name not in wanted and not hasattr(value, name)]:
        yield f"described, but not an argument: {stale}"
    if not is_class and inspect.signature(function).return_annotation not in (None, "None") and "Returns" not in found:
        yield "no Returns"


@pytest.mark.parametrize("name", DESCRIBED)
def test_arguments_and_result_are_documented(name):
    owner, _, member = name.rpartition(".")
    docstring = docstring_of_member(PUBLIC[owner], member) if owner in PUBLIC else docstring_of(PUBLIC[name])
    assert not list(faults(PUBLIC[name], docstring))


def test_the_check_finds_what_is_missing_or_stale():
    def scale(values, factor) -> list: ...

    docstring = "Args:\n    values: (n,) numbers,\n        on two lines.\n    rate: No longer there."
    assert list(faults(scale, docstring)) == [
        "no summary",
        "not described: ['factor']",
        "described, but not an argument: ['rate']",
        "no Returns",
    ]


def test_the_reference_has_every_name_with_its_arguments():
    text = api_reference.reference()
    for name in DESCRIBED:
        heading = ".".join(name.split(".")[-2:])
        assert f"{heading}`\n" in text, name
    assert "random(space, *, batch=5)" in text and "- `batch`: How many each `ask` proposes." in text
    assert " at 0x" not in text
