import ast

from tests.shared_data import ROOT


def test_the_algorithms_import_no_orchestration_and_print_nothing():
    found = []
    for file in (ROOT / "cl_core").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                found += [(file.name, m) for m in modules if m.split(".")[0] in ("ray", "mlflow", "orchestration")]
            elif isinstance(node, ast.Name) and node.id == "print":
                found.append((file.name, "print"))
    assert found == []
