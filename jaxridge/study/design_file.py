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
from jaxridge.study.entrants import resolve_entrants

_KEYS = ("estimators", "measures", "keep", *(field.name for field in dataclasses.fields(Design)))
_GROUPS = {"paper": PAPER_ESTIMATORS, "comparators": COMPARATORS, "families": FAMILIES}


def read_design(path: str | os.PathLike[str]) -> tuple[Design, tuple[Any, ...]]:
    """The design and the estimators in a TOML file, whose keys are `Design`'s and `sweep`'s.

    Predictors can be "FILE.csv". An estimator, generator, error law or measure can be
    "FILE.py:NAME", which runs that file. Both are looked for beside the TOML file.
    """
    return read_sweep(path)[:2]


def read_sweep(path: str | os.PathLike[str]) -> tuple[Design, tuple[Any, ...], dict[str, Any]]:
    """As `read_design`, and the file's `measures` and `keep`, as options of `sweep`."""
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

    def name_or_function(entry: Any) -> Any:
        return from_python(entry) if isinstance(entry, str) and ".py" in entry else entry

    def predictors(entry: Any) -> Any:
        is_file = isinstance(entry, str) and entry.lower().endswith(".csv")
        return read_table(path.parent / entry) if is_file else entry

    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for key in settings:
            one_of("key", key, _KEYS)
        named = _listed(settings.pop("estimators", "paper"))
        loaders = dict.fromkeys(("errors", "measures"), name_or_function)
        for key, load in (loaders | {"generator": from_python, "predictors": predictors}).items():
            if key in settings:
                settings[key] = [load(entry) for entry in _listed(settings[key])]
        options: dict[str, Any] = {
            key: settings.pop(key) for key in ("measures", "keep") if key in settings
        }
        found = resolve_entrants([e for name in named for e in resolve_entrants(estimators(name))])
        return Design(**settings), found, options
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error
    except RecursionError:
        raise ValueError(f"{path}: it is nested too deeply to be a design") from None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
