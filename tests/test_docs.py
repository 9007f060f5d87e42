import re
import shlex

import pytest
from PIL import Image

from nasjax.cli.commands import COMMANDS
from tests.data.test_sound import save, tone
from tests.helpers import BRIEF, ROOT, cli, patterns

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
WITH_EXAMPLES = [
    pytest.param(
        page,
        id=page.stem,
        marks=[pytest.mark.slow] if page.stem not in ("README", "studies", "pretrained") else [],
    )
    for page in PAGES
    if BLOCK.search(page.read_text())
]
#: The examples and the flags of the last release's docs. A page whose examples still stand runs once.
RELEASED = ROOT / "tests" / "fixtures" / "released-docs"
WITH_EXAMPLES += [
    pytest.param(old, id=f"released-{old.stem}", marks=pytest.mark.slow)
    for old in sorted(RELEASED.glob("*.md"))
    if not any(set(BLOCK.findall(old.read_text())) <= set(BLOCK.findall(page.read_text())) for page in PAGES)
]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, (image, label) in enumerate(zip(*patterns(), strict=True)):
        folder = tmp_path / "photos" / ("cat", "dog", "owl")[label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")
    for seed in range(24):
        save(tmp_path / "words" / ("yes", "no")[seed % 2] / f"{seed}.wav", tone(300 + 900 * (seed % 2), seed=seed))
    scope = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, scope)
            continue
        for program, *words in map(shlex.split, code.splitlines()):
            assert program == "nasjax"
            assert cli(*words, *(BRIEF if words[0] == "search" and "--data" in words else [])).out


def test_the_released_flags_are_still_offered():
    offered = "".join(cli(*name.split(), "--help").out for name in COMMANDS)
    assert set((RELEASED / "flags.txt").read_text().split()) <= set(re.findall(r"--[\w-]+", offered))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in [title.lower().replace(" ", "-") for title in re.findall(r"\n#+ (.*)", path.read_text())]
