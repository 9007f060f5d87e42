"""A phone's export: the files of one take, one for each sensor, joined by their clocks."""

import collections
import re
from collections.abc import Sequence

import numpy as np

from nasjax.data.columns import Role
from nasjax.data.entries import Entry
from nasjax.data.recordings.channels import Log, roles_of
from nasjax.data.recordings.clocks import clock_of
from nasjax.errors import InputError

_SENSOR = re.compile(
    r"(?<![a-z])(?:(?:total|linear|user|raw|watch|wrist)[-_ ]?)?"
    r"(?:acc(?:el(?:erometer|eration)?)?|gyr(?:o(?:scope)?)?|mag(?:n(?:etometer|etic ?field)?)?|gravity|orientation"
    r"|rotation|attitude|compass|baro(?:meter)?|pressure|light|proximity)(?:[-_ ]?uncalibrated)?(?![a-z])"
)
#: What such apps write beside the sensors. A place or a battery's charge would tell takes apart, and not classes.
_NOTES = re.compile(
    r"(study)?meta(data)?|annotations?|tags|readme|notes?|licen[sc]e|device|location(gps|network)?|gps|battery"
)


def is_note(file: Entry) -> bool:
    return bool(_NOTES.fullmatch(file.name.lower().partition(".")[0])) or file.parts[-2:-1] == ("meta",)


def takes_among(files: Sequence[Entry]) -> list[dict[str, Entry]]:
    """Each take's files by their sensors. A file by itself has the sensor ''."""
    takes = collections.defaultdict[tuple[str, ...], dict[str, Entry]](dict)
    for file in files:
        found = _SENSOR.search(name := file.name.lower())
        rest = name if found is None else name.replace(found[0], "*", 1)
        own, sensor = takes[*file.parts[:-1], rest], "" if found is None else found[0]
        (takes[file.parts] if sensor in own else own)[sensor] = file
    joins = 2 * sum(len(own) > 1 for own in takes.values()) > len(takes)
    return list(takes.values()) if joins else [{"": file} for file in files]


def joined(logs: dict[str, Log]) -> Log:
    """At the rate of the quickest sensor, over the time that all of them cover."""
    if list(logs) == [""]:
        return logs[""]
    roles = {sensor: roles_of([log], [None]) for sensor, log in logs.items()}
    clocks = {sensor: clock for sensor, log in logs.items() if (clock := clock_of(log, roles[sensor]))}
    for sensor, clock in clocks.items():
        if len(clock.setbacks) or clock.is_reversed:
            raise InputError(f"the clock of its {sensor} runs backwards")
    if len(clocks) == len(logs):
        first, last = (
            max(each.seconds[0] for each in clocks.values()),
            min(each.seconds[-1] for each in clocks.values()),
        )
        period = min(each.period for each in clocks.values())
        times = first + period * np.arange(round((last - first) / period) + 1)
    elif len({len(log.values) for log in logs.values()}) > 1:
        raise InputError("its sensors' files differ in length, and have no clocks to join them by")
    else:
        clocks, times = {}, np.arange(len(next(iter(logs.values())).values))
    if len(times) < 2:
        raise InputError("its sensors' clocks have no time in common")
    table, faults = {"seconds" if clocks else "sample": times - times[0]}, dict[int, str]()
    for sensor, log in logs.items():
        for at, name in enumerate(log.names):
            if roles[sensor][name] == Role.INPUT:
                faults |= {len(table): log.faults[at]} if at in log.faults else {}
                own = log.values[:, at]
                table[f"{sensor} {name}"] = np.interp(times, np.sort(clocks[sensor].seconds), own) if clocks else own
    return Log(tuple(table), True, np.stack(list(table.values()), axis=1), {}, faults)
