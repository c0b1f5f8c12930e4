import ast
import subprocess
import sys
from functools import cache
from itertools import combinations
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["streamcp.errors"],
    ["streamcp.jit"],
    ["streamcp.kernels"],
    ["streamcp.methods"],
    ["streamcp.monitor"],
    ["streamcp.settings"],
    ["streamcp.ledger"],
    ["streamcp.paths"],
    ["streamcp.events"],
    ["streamcp.state"],
    ["streamcp.fleet"],
    ["streamcp.tables"],
    ["streamcp.engine"],
    ["streamcp.backtesting"],
    ["streamcp.lwo", "streamcp.training"],
    ["streamcp"],
    ["streamcp_connectors"],
    ["streamcp_connectors.cli", "streamcp_connectors.__main__"],
]
OUTSIDE_WORLD = {"typer", "rich", "kafka", "confluent_kafka", "pyspark", "plotly", "river"}


def layer(module):
    fits = [
        (len(name), height)
        for height, names in enumerate(LAYERS)
        for name in names
        if f"{module}.".startswith(f"{name}.")
    ]
    return max(fits)[1] if fits else -1


@cache
def imports():
    return list(_imports())


def _imports():
    for base, package in ((ROOT, "streamcp"), (ROOT / "connectors", "streamcp_connectors")):
        for path in (base / package).rglob("*.py"):
            module = ".".join(path.relative_to(base).with_suffix("").parts).removesuffix(".__init__")
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import):
                    yield from ((module, alias.name) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    yield module, node.module


def test_imports_run_one_way():
    edges = list(imports())
    assert ("streamcp.ledger.apply", "streamcp.ledger.rules") in edges
    assert [edge for edge in edges if layer(edge[1]) > layer(edge[0])] == []


def test_files_pass_through_their_stages_one_way():
    stages = [f"streamcp_connectors.files.{stage}" for stage in ("formats", "cells", "columns", "rows")]
    edges = {tuple(".".join(name.split(".")[:3]) for name in edge) for edge in imports()}
    assert (stages[3], stages[2]) in edges
    assert edges.isdisjoint(combinations(stages, 2))


def test_connectors_use_only_what_a_package_exports():
    used = {target for module, target in imports() if module.startswith("streamcp_connectors")}
    assert "streamcp.engine" in used
    assert [name for name in used if name.startswith("streamcp.") and name.count(".") > 1] == []


def test_only_jit_touches_the_compiler():
    users = {module for module, target in imports() if target.split(".")[0] in ("numba", "llvmlite")}
    assert "streamcp.jit.compiler" in users
    assert [module for module in users if not module.startswith("streamcp.jit")] == []


def test_the_library_knows_no_broker_or_terminal():
    library = [edge for edge in imports() if not edge[0].startswith("streamcp_connectors")]
    assert [edge for edge in library if edge[1].split(".")[0] in OUTSIDE_WORLD] == []


def test_the_command_line_starts_without_the_heavy_libraries():
    code = "import sys, streamcp_connectors.cli.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"numba", "polars", "jax", "kafka", "plotly", "river", "pyspark"}.isdisjoint(loaded)
