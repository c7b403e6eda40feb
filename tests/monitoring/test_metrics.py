"""The metrics, and all that names them: the alerts, the dashboard and the manual."""

import contextlib
import json
import re
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from gateway import ADMIN_KEY, ROOT, Gateway
from incident import closed_port

PROMETHEUS = ROOT / "deploy/prometheus"
MANUAL = (ROOT / "docs/reference/monitoring.md").read_text()
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
PANELS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
ALERTS = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]


def call_in_every_way(gateway: Gateway, model: str) -> None:
    statuses = [gateway.chat(model), gateway.chat(model, stream=True), gateway.chat("lonely")]
    assert statuses[:2] == [200, 200] and statuses[2] >= 500


@pytest.fixture
def metrics(gateway: Gateway) -> str:
    for model in ["gpt-4o", 'a "quote", a \\ and a\nnew line']:
        call_in_every_way(gateway, model)
    return Gateway(gateway.url, ADMIN_KEY).send("/metrics")[1]


def promtool(*arguments: str | Path, given: str = "") -> None:
    result = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def series(metrics: str) -> list[tuple[str, dict[str, str]]]:
    lines = re.findall(r"^(evenkeel_\w+)(.*)$", metrics, re.MULTILINE)
    return [(name, dict(re.findall(r'(\w+)="((?:\\.|[^"\\])*)"', rest))) for name, rest in lines]


def test_promtool_finds_no_fault_in_the_metrics(metrics: str) -> None:
    assert "new line" in metrics
    promtool("check", "metrics", given=metrics)


def test_each_alert_has_a_test_that_passes_and_a_row_in_the_manual() -> None:
    promtool("test", "rules", PROMETHEUS / "alerts.test.yml")
    cases = yaml.safe_load((PROMETHEUS / "alerts.test.yml").read_text())["tests"]
    fired = {check["alertname"] for case in cases for check in case["alert_rule_test"] if "exp_alerts" in check}
    assert {rule["alert"] for rule in ALERTS} == fired == set(re.findall(r"^\| `(Evenkeel\w+)`", MANUAL, re.MULTILINE))


def test_queries_name_only_metrics_labels_and_values_that_exist(metrics: str) -> None:
    queries = [one["expr"] for one in PANELS + ALERTS] + [one["query"] for one in DASHBOARD["templating"]["list"]]
    selectors = re.findall(r"(evenkeel_\w+)(?:\{(.*?)\})?", " ".join(queries))
    assert len(selectors) > len(PANELS)
    real = series(metrics)
    for name, matchers in selectors:
        found = [labels for metric, labels in real if metric == name]
        assert found, name
        for label, values in re.findall(r'(\w+)[=!~]+"([^$"]*)"', matchers):
            assert set(values.split("|")) <= {labels[label] for labels in found}, (name, label)


def test_the_manual_lists_every_metric_with_its_labels(metrics: str) -> None:
    real = {
        re.sub("_bucket$", "", name): sorted(labels.keys() - {"le"})
        for name, labels in series(metrics)
        if not name.endswith(("_sum", "_count"))
    }
    rows = re.findall(r"^\| `(evenkeel_\w+)` \|([^|]*)\|", MANUAL, re.MULTILINE)
    assert {name: sorted(re.findall(r"`(\w+)`", labels)) for name, labels in rows} == real


@pytest.fixture
def prometheus(gateway: Gateway, tmp_path: Path) -> Iterator[str]:
    """The example's config and rules, scraping the gateway as fast as it can."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "1s"
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    job = config["scrape_configs"][0]
    job["static_configs"][0]["targets"] = [gateway.url.removeprefix("http://")]
    job["authorization"] = {"credentials": ADMIN_KEY}
    (tmp_path / "prometheus.yml").write_text(yaml.dump(config))
    with contextlib.ExitStack() as stack:
        # It does not say which port it was given, so one is found for it.
        address = f"127.0.0.1:{stack.enter_context(closed_port())}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        stack.callback(stack.enter_context(subprocess.Popen(["prometheus", *flags], cwd=tmp_path)).kill)
        yield f"http://{address}"


def is_drawn(prometheus: str, target: dict[str, str]) -> bool:
    """Whether the query gives a number, with every label that its legend names."""
    query = re.sub(r"\$(job|deployment)", ".*", re.sub(r"\$__(rate_interval|range)", "5m", target["expr"]))
    try:
        with urllib.request.urlopen(f"{prometheus}/api/v1/query?{urllib.parse.urlencode({'query': query})}") as reply:
            results = json.load(reply)["data"]["result"]
    except urllib.error.URLError:
        return False
    legend = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
    return any(one["value"][1] != "NaN" and legend <= one["metric"].keys() for one in results)


def test_every_panel_gets_data_from_a_real_prometheus(gateway: Gateway, prometheus: str) -> None:
    empty = PANELS
    for number in range(240):
        # A new model has a closed breaker, so it is retried.
        call_in_every_way(gateway, f"model-{number}")
        if not (empty := [target for target in empty if not is_drawn(prometheus, target)]):
            break
        time.sleep(0.5)
    assert empty == []
