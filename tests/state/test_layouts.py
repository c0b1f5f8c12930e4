import ast
import hashlib
import json

import pytest

from streamcp.methods.registry import METHOD_NAMES
from streamcp.state.migrations.frozen import FOLDER
from streamcp.state.schema import schema_of

COMPONENTS = sorted(path.stem for path in FOLDER.with_name("schemas").glob("[a-z]*.py"))


def test_every_method_has_a_schema():
    assert {*METHOD_NAMES, "ledger", "monitor", "sets"} <= set(COMPONENTS)


@pytest.mark.parametrize("component", COMPONENTS)
def test_a_layout_changes_only_with_its_version(component):
    schema = schema_of(component)
    stored = json.loads((FOLDER / f"{component}.{schema.version}.json").read_text())
    # As text, since the order of a struct's fields matters.
    assert json.dumps(schema.layout(), indent=2) == json.dumps(stored, indent=2), (
        f"raise the version if it is released, migrate, and run: python -m tests.state.freeze {component}"
    )


@pytest.mark.parametrize(
    ("version", "digest"), [(1, "3c1c893007512fdd"), (2, "65c5bf4fc0b634d3"), (3, "5f13c080b33b26dc")]
)
def test_released_layouts_never_change(version, digest):
    text = "".join(path.name + path.read_text() for path in sorted(FOLDER.glob(f"*.{version}.json")))
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == digest


def imports_in(paths):
    return {
        (node.module, each.name)
        for path in paths
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("streamcp")
        for each in node.names
    }


def test_migrations_import_no_live_struct_and_are_used_through_two_functions():
    own, package = set(FOLDER.with_name("migrations").rglob("*.py")), "streamcp.state.migrations"
    assert {module for module, _ in imports_in(own) if not module.startswith(package)} == {
        "streamcp.errors",
        "streamcp.settings.settings",
        "streamcp.state.packing",
        "streamcp.state.trees",
    }
    used = imports_in(set(FOLDER.parents[1].rglob("*.py")) - own)
    assert {name for module, name in used if module.startswith(package)} == {
        "upgrade_header",
        "upgrade_series",
    }
