import re
from pathlib import Path

import pytest

import brdro_pipe


@pytest.mark.parametrize("name", ["python.md", "export.md"])
def test_the_examples_run_in_order(name, tmp_path, monkeypatch):
    page = Path(__file__).parents[1] / "docs" / name
    text, names = page.read_text(encoding="utf-8"), {}
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    assert blocks
    monkeypatch.chdir(tmp_path)
    for block in blocks:
        # The blank lines make a traceback point at the page's own line.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), names)


def test_every_public_name_loads():
    assert all(callable(getattr(brdro_pipe, name)) for name in brdro_pipe.__all__)
    assert not hasattr(brdro_pipe, "nothing")
