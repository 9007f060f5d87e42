"""The command that checks a machine."""

from collections.abc import Callable, Iterator

from nasjax.calling import share_the_gpu
from nasjax.cli import arguments
from nasjax.cli.starting import ask_for_repeatable_sums
from nasjax.doctor import installation, networks, numbers
from nasjax.doctor.findings import Finding

CHECKS = (
    *(installation.versions, installation.devices, installation.kernels),
    *(networks.lowerings, numbers.process, numbers.regression, networks.steps),
)


def _findings(check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    """A check that breaks has failed, and the others still run."""
    try:
        yield from check()
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        yield Finding(check.__name__, cause, "Install JAX again, for this device. If that does not help, report this.")


def doctor(given: arguments.Doctor) -> None:
    share_the_gpu()
    ask_for_repeatable_sums()
    failures = 0
    for finding in (finding for check in CHECKS for finding in _findings(check)):
        print(f"{'FAILED' if finding.remedy else 'ok':<8}{finding.name:<26}{finding.detail}", flush=True)
        if finding.remedy:
            failures += 1
            print(f"{'':<8}{finding.remedy}")
    if failures:
        raise SystemExit(1)
