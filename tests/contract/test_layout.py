"""What import-linter does not check of the layers."""

import ast
import re

import pytest

from tests import ROOT

PACKAGE = ROOT / "torchmetrics_frontier"
LAYERS = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), re.M)


def imports_of(layer):
    """The dotted names that a layer imports, also inside functions, without the package's own name."""
    files = [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]
    names = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names |= {(prefix + alias.name).removeprefix(f"{PACKAGE.name}.") for alias in node.names}
    return names


def imports(layer, target):
    return any(f"{name}.".startswith(f"{target}.") for name in imports_of(layer))


def test_the_table_has_the_layers_that_import_linter_holds():
    contract = re.search(r"^layers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(encoding="utf-8"), re.M | re.S)
    assert re.findall(r"\w+", contract[1]) == LAYERS


@pytest.mark.parametrize(
    ("library", "user"),
    [
        ("pytorch_lightning", "callbacks"),
        ("matplotlib.pyplot", "plotting"),
        ("transformers", "extractors"),
        ("torch.distributed", "_runtime"),
    ],
)
def test_each_heavy_library_has_one_user(library, user):
    assert [layer for layer in LAYERS if imports(layer, library)] == [user]


def test_estimation_needs_only_the_argument_checks():
    ours = {name for name in imports_of("estimation") if name.partition(".")[0] in LAYERS}
    assert {name for name in ours if not name.startswith("estimation.")} == {"_runtime.arguments"}
