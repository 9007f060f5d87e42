import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.helpers import ROOT

#: A part may import only those before it.
ORDER = [
    *("errors", "importing", "calling", "identity", "code_identity", "compiling", "memory", "kernels", "core"),
    *("display", "spaces", "data", "graph", "networks", "costs", "pretrained", "surrogates", "training", "modules"),
    *(
        "searchers",
        "proxies",
        "evaluators",
        "language",
        "e2nas",
        "differentiable",
        "families",
        "storage",
        "models",
        "export",
        "strategies",
        "runs",
    ),
    *("settings", "doctor", "benchmarking", "commands", "report", "cli", "__main__"),
]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.split(".")[1] for name in names if name.startswith("nasjax."))


def test_imports_point_one_way():
    package = ROOT / "nasjax"
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = path.relative_to(package).parts[0].removesuffix(".py")
        later = set(imported_parts(path)) - set(ORDER[: ORDER.index(own) + 1])
        assert not later, f"{path} imports {later}"


def test_the_functional_api_needs_only_the_core_packages_and_scipy():
    """Flax itself needs rich."""
    core = ("jax", "flax", "optax", "chex", "numpy", "ml-dtypes", "orbax-checkpoint", "scipy", "rich")
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    others = {canonicalize_name(Requirement(line).name) for line in required} - set(core)
    hidden = [
        module for module, names in packages_distributions().items() if others & set(map(canonicalize_name, names))
    ]
    names = [
        "compose",
        "data",
        "e2nas",
        "evaluators",
        "modules",
        "networks",
        "run",
        "searchers",
        "spaces",
        "surrogates",
        "train",
        "training",
    ]
    code = f"import sys; sys.modules.update(dict.fromkeys({hidden})); import nasjax.doctor;"
    code += f"from nasjax import {', '.join(names)}"
    assert {"PIL", "pydantic", "soundfile"} <= set(hidden)
    subprocess.run([sys.executable, "-c", code], check=True)
