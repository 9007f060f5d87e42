"""The largest inputs that are read. Each is far above ordinary use, and is checked before the work is done."""

from nasjax.errors import InputError

LIMITS = {
    "bytes of decoded images": 64 * 2**30,
    "pixels in one image": 150_000_000,
    "files": 10_000_000,
    "classes": 100_000,
    "bytes of text": 2 * 2**30,
    "bytes in a table": 2**30,
    "rows in a table": 2_000_000,
    "bytes in a configuration file": 2**20,
    "bytes in one record of an archive": 256 * 2**20,
}


def check(what: str, amount: int, source: object, remedy: str = "Use a part of it.") -> None:
    if amount > LIMITS[what]:
        raise InputError(f"{source} is over the limit of {LIMITS[what]:,} {what}. {remedy}")
