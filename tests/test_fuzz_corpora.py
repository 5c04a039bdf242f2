"""Every fuzz target runs its corpus, with or without atheris installed."""

import importlib
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

FUZZ = Path(__file__).parents[1] / "fuzz"
TARGETS = sorted(path.stem for path in FUZZ.glob("*.py") if not path.stem.endswith("_support"))


@pytest.mark.parametrize("target", TARGETS)
def test_the_target_passes_on_its_corpus(target, monkeypatch):
    no_atheris = SimpleNamespace(instrument_imports=lambda **_: nullcontext())
    monkeypatch.setitem(sys.modules, "atheris", no_atheris)
    monkeypatch.syspath_prepend(FUZZ)
    run_one = importlib.import_module(target).test_one_input
    seeds = sorted((FUZZ / "corpus" / target).iterdir())
    assert seeds
    for seed in seeds:
        try:
            run_one(seed.read_bytes())
        except Exception as error:
            error.add_note(f"With the input {seed.name}")
            raise
