"""Runs each CMocka test as one pytest test, so that there is one count."""

import re
import subprocess
from pathlib import Path

import pytest
from runner import BUILD

CASES = [
    (source.stem, name)
    for source in sorted(Path(__file__).parent.glob("*.c"))
    for name in re.findall(r"^TEST\((\w+)\)", source.read_text(), re.MULTILINE)
]


@pytest.mark.sim_only
@pytest.mark.parametrize(("program", "name"), CASES)
def test_unit(program, name):
    run = subprocess.run(
        [BUILD / "tests/unit" / program, name], capture_output=True, text=True, check=False
    )
    assert f"[       OK ] {name}" in run.stdout, run.stdout + run.stderr
