"""numpydoc's validation of every public object and its own methods."""

import importlib
import inspect
import re
from dataclasses import is_dataclass
from pathlib import Path

import pytest
from numpydoc.validate import validate

# Summaries may be noun phrases or begin with a symbol, and a name and a type can be
# description enough, as can a pointer to another method.
STYLE = {
    "PR04",
    "ES01",
    "SA01",
    "GL01",
    "GL02",
    "SS02",
    "SS05",
    "PR07",
    "PR08",
    "RT03",
    "RT04",
}
LISTED = re.findall(
    r"~(skuot\S+)", (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")
)


def faults(path, allowed):
    errors = validate(path)["errors"]
    return [f"{path}: {text}" for code, text in errors if code not in allowed]


@pytest.mark.parametrize("path", LISTED)
def test_docstrings_match_signatures(path):
    module, name = path.rsplit(".", 1)
    public = getattr(importlib.import_module(module), name)
    # Users read a result's attributes, and never call its constructor.
    result = is_dataclass(public) or hasattr(public, "_fields")
    found = faults(path, STYLE | {"PR01"} if result else STYLE)
    for method, member in inspect.getmembers(public, inspect.isroutine):
        ours = (getattr(member, "__module__", None) or "").startswith("skuot")
        if inspect.isclass(public) and ours and not re.match("_|of$", method):
            found += faults(f"{path}.{method}", STYLE | {"EX01"})
    assert not found, "\n".join(found)
