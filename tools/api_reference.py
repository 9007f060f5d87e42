"""Write the reference of the public API from its docstrings, as one Markdown file.

Usage: python -m tools.api_reference build/api.md
"""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import nasjax

_LISTS = ("Args", "Attributes", "Raises")
#: A heading on a line of its own, and the indented lines below it.
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n((?:(?: {4}.*)?\n)+)", re.MULTILINE)
#: The fields that Flax adds to every module.
_FLAX_FIELDS = ("parent", "name")


def sections(docstring: str) -> dict[str, str]:
    """A Google-style docstring's sections by their headings, without their indentation."""
    return {heading: textwrap.dedent(body).strip() for heading, body in _SECTION.findall(docstring + "\n")}


def entries(section: str) -> dict[str, str]:
    """The `name: meaning` entries of a section. An entry goes on over its indented lines."""
    found = {}
    for line in re.sub(r"\n\s+", " ", section).splitlines():
        name, _, meaning = line.partition(":")
        found[name] = meaning.strip()
    return found


def own_bases(kind: type) -> list[type]:
    """The class and those of its bases that are nasjax's, nearest first."""
    return [base for base in kind.__mro__ if base.__module__.startswith("nasjax")]


def function_of(member: Any) -> Any:
    """The function behind a method or a property. None for a field."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, classmethod | staticmethod):
        return member.__func__
    return member if inspect.isfunction(member) else None


def _with_inherited(docstrings: list[str | None]) -> str:
    """The first docstring, with the sections that only later ones have."""
    written = [inspect.cleandoc(docstring) for docstring in docstrings if docstring]
    if not written:
        return ""
    text = written[0]
    for inherited in written[1:]:
        for heading, body in sections(inherited).items():
            if heading != "Example" and heading not in sections(text):
                text += f"\n\n{heading}:\n{textwrap.indent(body, '    ')}"
    return text


def docstring_of(value: Any) -> str:
    """Of a function, or of a class with what it inherits."""
    if inspect.isclass(value):
        return _with_inherited([base.__doc__ for base in own_bases(value)])
    return _with_inherited([value.__doc__])


def docstring_of_member(kind: type, name: str) -> str:
    """Of a method or a property, with what it inherits from those that it overrides."""
    functions = [function_of(vars(base).get(name)) for base in own_bases(kind)]
    return _with_inherited([function.__doc__ for function in functions if function is not None])


def parameters(value: Any) -> list[inspect.Parameter]:
    """What a caller passes to a function or a class."""
    if inspect.isclass(value) and issubclass(value, BaseException):
        return []
    hidden = ["self", "cls"]
    if inspect.isclass(value) and any(base.__module__.startswith("flax") for base in value.__mro__):
        hidden += _FLAX_FIELDS
    return [each for each in inspect.signature(value).parameters.values() if each.name not in hidden]


def _signature(name: str, value: Any) -> str:
    """Without annotations, and with `...` for a default that has no readable form."""
    written = []
    for each in parameters(value):
        if each.kind is each.KEYWORD_ONLY and "*" not in written:
            written.append("*")
        if each.default is each.empty:
            written.append(each.name)
        elif isinstance(each.default, bool | int | float | str | tuple | None):
            written.append(f"{each.name}={each.default!r}")
        else:
            written.append(f"{each.name}=...")
    return f"```python\n{name}({', '.join(written)})\n```"


def _markdown(docstring: str) -> str:
    def section(match: re.Match[str]) -> str:
        heading, body = match[1], textwrap.dedent(match[2]).strip()
        if heading in _LISTS:
            body = "\n".join(f"- `{name}`: {meaning}" for name, meaning in entries(body).items())
        elif heading == "Example":
            body = f"```pycon\n{body}\n```"
        return f"**{heading}**\n\n{body}\n\n"

    return _SECTION.sub(section, docstring + "\n").strip()


def _describe_members(kind: type) -> Iterator[str]:
    names = {name for base in own_bases(kind) for name in vars(base) if not name.startswith("_")}
    for name in sorted(names):
        member = inspect.getattr_static(kind, name)
        if function_of(member) is None:
            continue
        yield f"#### `{kind.__name__}.{name}`"
        if not isinstance(member, property):
            yield _signature(name, function_of(member))
        yield _markdown(docstring_of_member(kind, name))


def _describe_package(package: ModuleType) -> Iterator[str]:
    yield f"## `{package.__name__}`"
    yield docstring_of(package)
    for name in package.__all__:
        value = getattr(package, name)
        if inspect.ismodule(value):
            continue
        yield f"### `{package.__name__}.{name}`"
        if not callable(value):
            yield f"```python\n{name} = {value!r}\n```"
            continue
        yield _signature(name, value)
        yield _markdown(docstring_of(value))
        if inspect.isclass(value):
            yield from _describe_members(value)


def reference() -> str:
    """The top-level names, then each public package's."""
    paragraphs = ["# API reference", *_describe_package(nasjax)]
    for name in nasjax.__all__:
        if inspect.ismodule(package := getattr(nasjax, name)):
            paragraphs += _describe_package(package)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(reference(), encoding="utf-8")
