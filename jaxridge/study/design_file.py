"""Designs in TOML files."""

import dataclasses
import functools
import os
import runpy
import tomllib
from pathlib import Path
from typing import Any

from jaxridge.estimators.comparators import COMPARATORS
from jaxridge.estimators.families import FAMILIES
from jaxridge.estimators.paper import PAPER_ESTIMATORS
from jaxridge.files.tables import read_table
from jaxridge.study.designs.design import Design
from jaxridge.study.designs.levels import blaming, one_of
from jaxridge.study.yardsticks import entrants

_KEYS = ("estimators", *(field.name for field in dataclasses.fields(Design)))
_GROUPS = {"paper": PAPER_ESTIMATORS, "comparators": COMPARATORS, "families": FAMILIES}


def read_design(path: str | os.PathLike[str]) -> tuple[Design, tuple[Any, ...]]:
    """The design and the estimators in a TOML file, whose keys are `Design`'s and `estimators`.

    Predictors can be "FILE.csv". An estimator or a generator can be "FILE.py:NAME", which runs
    that file. Both are looked for beside the TOML file.
    """
    path = Path(path)
    run_once = functools.cache(lambda file: runpy.run_path(str(path.parent / file)))

    def from_python(entry: Any) -> Any:
        file, _, name = str(entry).rpartition(":")
        if not file.endswith(".py"):
            raise ValueError(f'expected "FILE.py:NAME", not {entry!r}')
        with blaming(file):
            names = run_once(file)
        return names[one_of("name", name, [n for n in names if n[0] != "_"])]

    def estimators(entry: Any) -> Any:
        if not isinstance(entry, str):
            raise ValueError(f"estimators must be names in quotes, not {entry!r}")
        return from_python(entry) if ".py" in entry else _GROUPS.get(entry.lower(), entry)

    def predictors(entry: Any) -> Any:
        is_file = isinstance(entry, str) and entry.lower().endswith(".csv")
        return read_table(path.parent / entry) if is_file else entry

    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for key in settings:
            one_of("key", key, _KEYS)
        named = _listed(settings.pop("estimators", "paper"))
        for key, load in (("generator", from_python), ("predictors", predictors)):
            if key in settings:
                settings[key] = [load(entry) for entry in _listed(settings[key])]
        return Design(**settings), entrants([e for n in named for e in entrants(estimators(n))])
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
