"""The migrations of the `.npz` files. Their content is the header, with the arrays by name under `arrays`."""

import numpy as np

from nasjax.data.background import by_name
from nasjax.data.dataset import SignalSource
from nasjax.families import network_from
from nasjax.graph.building import as_json
from nasjax.graph.front_end import whole_graph
from nasjax.identity import TEXT, record
from nasjax.storage.formats import Content, Migrations


def _1_to_2(header: Content) -> Content:
    if header["kind"] == "vae":
        return header | {"space": record(TEXT, text=header["space"])}
    kind = {"nasnet": "NASNet", "nb201": "NB201", "recurrent": "Recurrent"}[header["kind"]]
    return header | {
        "network": record(f"{kind}Network", space=record(kind, **header["space"]), **header["network"]),
        "validation_score": header["scores"][0],
        "test_score": header["scores"][1],
        "regresses": False,
        "signal": None,
    }


def _2_to_3(header: Content) -> Content:
    """Add a model's graph, which its family's network builds."""
    if "network" not in header:
        return header
    arrays, stated = dict(header["arrays"]), header["network"] | {"family": header["kind"]}
    migrated = header | {
        "kind": "model",
        "network": stated,
        "arrays": arrays,
        "graph": [],
        "threshold": None,
        "value_range": [0.0, 255.0],
    }
    if "pixels/range" in arrays:
        arrays |= {f"weights/input/{name}": arrays.pop(f"pixels/{name}") for name in ("mean", "std")}
        network = network_from(stated)
        graph = whole_graph(network, network.space.parse(header["arch"]), SignalSource.stored(header["signal"]))
        migrated |= {"graph": as_json(graph), "value_range": arrays.pop("pixels/range").tolist()}
    return migrated


def _3_to_4(header: Content) -> Content:
    """Add a model's background, and empty marks of time, echoes and grouping to a record of examples."""
    # NumPy before 2.2 saved this option as an array.
    header["arrays"].pop("allow_pickle", None)
    if header["kind"] == "model" and header["threshold"] is not None:
        return header | {"background": by_name(header["classes"])}
    if header["kind"] != "seen":
        return header
    count = len(header["arrays"]["homes"])
    added = {"marks": np.zeros((count, 16), np.uint64), "signatures/echoes": np.zeros((count, 0), np.int8)}
    return header | {"arrays": header["arrays"] | added, "grouping": []}


ARCHIVES: Migrations = {1: _1_to_2, 2: _2_to_3, 3: _3_to_4}
