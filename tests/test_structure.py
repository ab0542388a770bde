"""The rules of the source's layout, besides its layers, which `lint-imports` checks."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import byheart
from byheart.engines.registry import ENGINES

ROOT = Path(byheart.__file__).parent
MOST_MODULES = 15  # in one folder, besides its __init__.py
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
TREES = {module: ast.parse(path.read_text("utf-8")) for module, path in FILES.items()}


def imported(tree):
    """The modules that a file imports, within functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


def test_no_two_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_files_import_each_other():
    """The top package is left out: files take the version from it, and it offers the library on demand."""
    graph = {module: set(imported(tree)) & FILES.keys() - {"byheart"} for module, tree in TREES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)  # a cycle raises, and is named


def test_no_folder_is_crowded():
    sizes = Counter(path.parent for path in FILES.values() if path.stem != "__init__")
    assert {folder.name: size for folder, size in sizes.items() if size > MOST_MODULES} == {}


def test_only_engines_and_models_test_an_engines_name():
    name = f'"({"|".join(ENGINES)})"'
    comparison = re.compile(rf"([!=]=|\bin|\bcase) [(\[{{]?{name}")
    outside = {
        module: path for module, path in FILES.items() if not module.startswith(("byheart.engines", "byheart.models"))
    }
    assert [module for module, path in outside.items() if comparison.search(path.read_text("utf-8"))] == []
