"""Rules of the source's layout that import-linter cannot state."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import agent_events

PACKAGE = Path(agent_events.__file__).parent
# The hooks that a target overrides, and the members that Python's named tuples have.
PUBLIC_WITH_UNDERSCORE = {"_delta", "_event", "_input", "_asdict", "_fields", "_make", "_replace"}


def modules():
    paths = {path for folder in ("", "storage", "translators") for path in (PACKAGE / folder).rglob("*.py")}
    names = {path: ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths}
    return {name.removesuffix(".__init__"): ast.parse(path.read_text()) for path, name in names.items()}


MODULES = modules()


def imports_of(tree):
    """Lists what a module imports from the package, also lazily or for types alone."""
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return [(node.module, each.name) for node in statements if node.module in MODULES for each in node.names]


def test_no_module_is_part_of_an_import_cycle():
    graph = {
        name: {
            f"{source}.{item}" if f"{source}.{item}" in MODULES else source
            for source, item in imports_of(tree)
        }
        for name, tree in MODULES.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES) > 100


def test_no_private_member_is_used_from_another_module():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__") and name not in PUBLIC_WITH_UNDERSCORE

    def defined_in(tree):
        nodes = list(ast.walk(tree))
        return {
            *(node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)),
            *(
                node.attr
                for node in nodes
                if isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            ),
            *(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)),
        }

    defined = {name: defined_in(tree) for name, tree in MODULES.items()}
    ours, trespasses = set().union(*defined.values()), []
    for name, tree in MODULES.items():
        trespasses += [(name, item) for _, item in imports_of(tree) if is_private(item)]
        trespasses += [
            (name, ast.unparse(node))
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute)
            and is_private(node.attr)
            and node.attr in ours
            and node.attr not in defined[name]
            and ast.unparse(node.value) not in ("self", "cls", "super()")
        ]
    assert trespasses == []


def test_few_modules_lie_outside_a_subsystems_folder():
    assert len(list(PACKAGE.glob("*.py"))) <= 12
    assert len(list(PACKAGE.glob("storage/*.py"))) <= 8


def test_no_test_imports_another():
    root = Path(__file__).parents[1]
    paths = [path for folder in ("tests", "fuzz", "benchmarks") for path in (root / folder).rglob("*.py")]
    importing = re.compile(r"^\s*from tests\b.*\btest_", re.M)
    assert [path for path in paths if importing.search(path.read_text(encoding="utf-8"))] == []
