"""The docs' examples run as written, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def examples(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)
    assert found
    return "\n".join(found)


@pytest.fixture
def checkout(tmp_path):
    for folder in ("examples", "docs"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    return tmp_path


def test_the_commands(checkout):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = examples("docs/videos.md", "sh")
    subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=checkout, env=env, check=True)
    for name in re.findall(r"-o (\S+)", script):
        assert (checkout / name).stat().st_size


def test_the_python(checkout):
    command = [sys.executable, "-c", examples("docs/python.md", "python")]
    done = subprocess.run(command, cwd=checkout, check=True, capture_output=True)
    assert len(done.stdout.splitlines()) == 31


def test_the_links():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
