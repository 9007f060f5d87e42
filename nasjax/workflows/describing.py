"""What `describe` prints."""

from typing import Any

from nasjax.errors import InputError
from nasjax.families import FAMILIES, notation_of, recognise


def describe(text: str, **sizes: Any) -> dict[str, Any]:
    """Facts about an architecture's network, with the published `Sizes` where none is given."""
    name = notation_of(text)
    if name not in FAMILIES:
        raise InputError(
            f"{text[:80]!r} is not an architecture of {', '.join(FAMILIES)}, such as eight operation~input pairs."
        )
    family, space = FAMILIES[name], recognise([text])
    chosen, arch = family.published._replace(**sizes), space.parse(text)
    network = family.make_network(space, chosen)
    costs = network.costs(arch)
    return {
        "space": name,
        "arch": space.format(arch),
        **family.facts(network, arch),
        "classes": chosen.classes,
        "params": int(costs.params),
        "macs": int(costs.macs),
    }
