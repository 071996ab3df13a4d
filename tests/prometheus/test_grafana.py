import json
import subprocess
import sys

import yaml

from tests.prometheus.prometheus import GRAFANA, promtool
from tests.support.outside import installed, program
from tests.support.process import PATIENCE_S

DASHBOARDS = sorted(GRAFANA.glob("dashboards/*.json"))
MODULES = {"stat": "Stat", "timeseries": "TimeSeries", "heatmap": "Heatmap", "xychart": "XYChart", "table": "Table"}


def test_the_committed_dashboards_are_what_the_generator_writes(tmp_path):
    subprocess.run([sys.executable, GRAFANA / "dashboards.py", tmp_path], check=True, timeout=PATIENCE_S)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert written == {path.name: path.read_text() for path in DASHBOARDS}, "run: python grafana/dashboards.py"


def as_typescript(dashboard):
    """Grafana's types use enums and leave defaults to the server, so `Written` has strings and optional keys."""
    lines = [
        "import type { Dashboard } from '@grafana/schema';",
        "type Written<T> = T extends string ? `${T}` : T extends Array<infer Item> ? Written<Item>[]",
        "  : T extends object ? { [Key in keyof T]?: Written<T[Key]> } : T;",
        f"export const dashboard: Written<Dashboard> = {json.dumps(dashboard, indent=1)};",
    ]
    for kind, module in MODULES.items():
        path = f"@grafana/schema/dist/esm/raw/composable/{kind}/panelcfg/x/{module}PanelCfg_types.gen"
        lines.append(f"import type * as {kind} from '{path}';")
    for panel in dashboard["panels"]:
        name, kind = f"panel{panel['id']}", panel["type"]
        lines.append(f"export const {name}: Written<{kind}.Options> = {json.dumps(panel.get('options', {}))};")
        if custom := panel.get("fieldConfig", {}).get("defaults", {}).get("custom"):
            lines.append(f"export const {name}Fields: Written<{kind}.FieldConfig> = {json.dumps(custom)};")
    return "\n".join(lines)


def test_the_dashboards_pass_grafanas_own_types_and_a_misspelt_one_does_not(tmp_path):
    (tmp_path / "node_modules").symlink_to(installed("grafana-schema/node_modules"))
    texts = {path.stem: path.read_text() for path in DASHBOARDS}
    texts["misspelt"] = texts["live-run"].replace('"showLegend"', '"showLegends"')
    for name, text in texts.items():
        (tmp_path / f"{name}.ts").write_text(as_typescript(json.loads(text)))
    command = [program("node"), "node_modules/typescript/bin/tsc", "--noEmit", "--strict", "--skipLibCheck"]
    command += ["--module", "esnext", "--target", "es2022", "--moduleResolution", "bundler"]
    command += [f"{name}.ts" for name in texts]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE_S).stdout
    assert {line.partition("(")[0] for line in said.splitlines() if "error TS" in line} == {"misspelt.ts"}, said


def test_the_alert_rules_pass_their_own_tests_and_each_has_one():
    folder = GRAFANA / "prometheus"
    assert "SUCCESS" in promtool("test", "rules", folder / "alerts.test.yaml")
    assert "SUCCESS" in promtool("check", "config", folder / "prometheus.yaml")
    (group,) = yaml.safe_load((folder / "alerts.yaml").read_text())["groups"]
    tests = yaml.safe_load((folder / "alerts.test.yaml").read_text())["tests"]
    fired = {case["alertname"] for test in tests for case in test["alert_rule_test"] if case.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in group["rules"]}


def test_compose_publishes_on_loopback_only_and_mounts_what_exists():
    services = yaml.safe_load((GRAFANA / "compose.yaml").read_text())["services"].values()
    assert {port.partition(":")[0] for each in services for port in each.get("ports", ())} == {"127.0.0.1"}
    assert {(GRAFANA / mount.partition(":")[0]).exists() for each in services for mount in each.get("volumes", ())} == {
        True
    }


def test_kustomize_takes_every_dashboard():
    maps = yaml.safe_load((GRAFANA / "kustomization.yaml").read_text())["configMapGenerator"]
    files = {each["name"]: sorted(GRAFANA / name for name in each["files"]) for each in maps}
    assert files["grafana-dashboards"] == DASHBOARDS
    assert all(path.is_file() for paths in files.values() for path in paths)
