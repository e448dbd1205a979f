"""The rules of docs/architecture.md about what may import what, and who may write."""

import ast
import graphlib

import pytest

from tests.harness import REPO

PARTS = ("agent", "algorithms", "client", "core", "dashboard", "master", "simulator", "slurm")
MODULES = {
    ".".join(path.relative_to(REPO / part).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for part in PARTS
    for path in (REPO / part).rglob("*.py")
}

# Each may import only those before it.
MASTER_LAYERS = ["config", "model", "store", "views", "cluster", "supervisor", "api", "server"]


def imports(module):
    """Also those inside functions, but not those that only the type checker sees."""
    nodes = [MODULES[module]]
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes += ast.iter_child_nodes(node)


def within(package):
    found = [module for module in MODULES if f"{module}.".startswith(f"{package}.")]
    assert found
    return found


def test_there_is_no_circle_of_imports():
    graph = {module: set(imports(module)) & MODULES.keys() for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize("part", ["core", "master", "agent", "algorithms", "simulator"])
def test_the_parts_import_core_and_never_each_other(part):
    used = {
        name.split(".")[0]
        for module in within(f"gridden_{part}")
        for name in imports(module)
        if name in MODULES
    }
    assert used <= {"gridden_core", f"gridden_{part}"}


def test_slurms_commands_stand_on_the_python_api_alone():
    used = {name for module in within("gridden_slurm") for name in imports(module) if name in MODULES}
    assert {name.split(".")[0] for name in used} == {"gridden", "gridden_core", "gridden_slurm"}
    assert not used & {
        *within("gridden.cli"),
        "gridden.connection",
        "gridden_core.requests",
        "gridden_core.wire",
    }


@pytest.mark.parametrize("layer", MASTER_LAYERS)
def test_a_layer_of_the_master_imports_only_those_below_it(layer):
    ours = {name for module in within(f"gridden_master.{layer}") for name in imports(module)} & {
        *within("gridden_master")
    }
    assert {name.split(".")[1] for name in ours} <= set(MASTER_LAYERS[: MASTER_LAYERS.index(layer) + 1])


def test_the_model_has_no_socket_clock_or_chance():
    used = {name for module in within("gridden_master.model") for name in imports(module)}
    assert not used & {"zmq", "socket", "time", "random", "secrets", "logging", "threading", "pathlib"}


def test_one_file_knows_sqlite():
    assert [module for module in MODULES if "sqlite3" in imports(module)] == ["gridden_master.store.database"]


def test_one_file_of_the_model_writes_and_only_the_reactor_is_called_from_outside():
    def touching(attribute, modules, context=ast.AST):
        return [
            module
            for module in modules
            if any(
                isinstance(it, ast.Attribute) and it.attr == attribute and isinstance(it.ctx, context)
                for it in ast.walk(MODULES[module])
            )
        ]

    model, changes = within("gridden_master.model"), "gridden_master.model.changes"
    assert touching("writes", model) == [changes]
    for frozen in ("status", "record"):
        assert touching(frozen, within("gridden_master"), ast.Store) == [changes]
    outside = set(within("gridden_master")) - set(model)
    assert [module for module in outside if changes in imports(module)] == ["gridden_master.store.writing"]
    assert touching("agenda", outside) == ["gridden_master.daemon"]
