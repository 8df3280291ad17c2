"""The metrics and the alert rules, as Prometheus's own programs judge them."""

import re
import subprocess
from urllib.parse import quote

import pytest
import yaml

from support.gateway import ROOT, free_port, wait_for
from support.prometheus import RULES, ask, running_prometheus, source_text

UPLOADS = 'route="/api/{table}"'

# For each alert and each series behind it: an hour's samples in good health, and in trouble.
ALERTS = {
    "Down": {'up{job="landfall"}': ("1x60", "0x60")},
    "ServerErrors": {
        f'landfall_requests_total{{{UPLOADS},status="200"}}': ("0+100x60", "0+100x60"),
        f'landfall_requests_total{{{UPLOADS},status="503"}}': ("0+1x60", "0+10x60"),
    },
    "SlowUploads": {
        f'landfall_request_duration_seconds_bucket{{{UPLOADS},le="2.5"}}': ("0+100x60", "0+90x60"),
        f'landfall_request_duration_seconds_bucket{{{UPLOADS},le="5"}}': ("0+100x60", "0+100x60"),
        f'landfall_request_duration_seconds_bucket{{{UPLOADS},le="+Inf"}}': ("0+100x60", "0+100x60"),
    },
    "Unhealthy": {"landfall_failing": ("0x54 1x5", "0x40 1x20")},
    "SinkFailing": {"landfall_sink_errors_total": ("3x60", "0+1x60")},
    "BacklogOld": {"landfall_buffer_age_seconds": ("10x60", "0+60x60")},
    "BufferSetAside": {"landfall_buffer_set_aside_bytes_total": ("0x60", "_x50 9x10")},
    "FleetDatabaseAway": {"landfall_fleet_connected": ("1x58 0x1", "1x50 0x10")},
    "ReplicasDiffer": {"landfall_fleet_digests": ("1x54 2x5", "1x40 2x20")},
    "BacklogStranded": {"landfall_fleet_stranded_bytes": ("0x54 9x5", "0x40 9x20")},
    "ReloadFailed": {"landfall_reload_failures_total": ("1x60", "_x55 1x5")},
    "UsageEventsLost": {"landfall_usage_events_lost_total": ("0x60", "0x50 7x10")},
    "RejectsNotKept": {"landfall_rejects_not_kept_total": ("0x60", "_x50 1x10")},
    "StateReplaced": {"landfall_state_files_replaced_total": ("0x60", "_x50 1x10")},
    "UsageStalled": {"landfall_usage_failures_total": ("0x50 1x10", "0+1x60")},
    "DeliveryOverdue": {
        'landfall_table_overdue{instance="a"}': ("1x60", "1x60"),
        'landfall_table_overdue{instance="b"}': ("0x60", "1x60"),
    },
    "ClientOverdue": {
        'landfall_client_overdue{instance="a"}': ("1x60", "1x60"),
        'landfall_client_overdue{instance="b"}': ("0x60", "1x60"),
    },
    "AuditFailing": {"landfall_audit_failures_total": ("0x40 1x20", "0+1x60")},
    "ManyRejects": {
        'landfall_uploads_total{outcome="ok"}': ("0+10x60", "0+10x60"),
        'landfall_uploads_total{outcome="invalid"}': ("0+1x60", "0+5x60"),
    },
    "RecordsRescued": {"landfall_records_rescued_total": ("4x60", "_x50 1x10")},
    "DeltaUpkeepFailing": {"landfall_delta_upkeep_failures_total": ("4x60", "0+4x60")},
    "ExpiryFailing": {"landfall_expiry_failures_total": ("0x60", "_x50 1x10")},
    "KeyExpiring": {
        'landfall_key_expiry_timestamp_seconds{key_id="expired"}': ("1x60", "1x60"),
        'landfall_key_expiry_timestamp_seconds{key_id="live"}': ("9000000x60", "90000x60"),
    },
    "PublishFailing": {"landfall_publish_failing": ("0x60", "1x60")},
    "PullFailing": {"landfall_pull_last_run_failed": ("0x60", "1x60")},
}


def promtool(*arguments, stdin=b""):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_each_alert_fires_in_trouble_and_not_in_good_health(tmp_path):
    def case(name, in_trouble):
        series = [{"series": each, "values": values[in_trouble]} for each, values in ALERTS[name].items()]
        alert = f'{{alertname="Landfall{name}"}}'
        firing = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "1h"}
        firing["exp_samples"] = [{"labels": alert, "value": 1}] if in_trouble else []
        return {"name": name, "interval": "1m", "input_series": series, "promql_expr_test": [firing]}

    assert set(re.findall(r"alert: Landfall(\w+)", RULES.read_text())) == set(ALERTS)
    cases = [case(name, in_trouble) for name in ALERTS for in_trouble in (False, True)]
    (tmp_path / "cases.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": cases}))
    promtool("check", "rules", RULES)
    promtool("test", "rules", tmp_path / "cases.yml")


def test_the_manual_lists_every_metric_and_the_rules_use_no_other():
    exported = set(re.findall(r'(?:\.name = |\{)\s*"(landfall_\w+)",', source_text()))
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"`(landfall_\w+)`", manual)) == exported
    assert {
        name.removesuffix("_bucket") for name in re.findall(r"landfall_\w+", RULES.read_text())
    } <= exported


@pytest.fixture
def eventful(new_gateway):
    """A gateway on which there is a backlog, and a sink, a reload and a delivery have failed."""
    sinks = {
        "landing": {"type": "local", "path": "landing"},
        "slow": {"type": "local", "path": "slow", "buffer": {"flush_seconds": 3600}},
        "broken": {"type": "local", "path": "landfall.json/lake"},
    }
    gateway = new_gateway(
        sinks=sinks, defaults={"sinks": ["landing"]}, metrics_listen=f"127.0.0.1:{free_port()}"
    )
    gateway.add_table("meal")
    gateway.add_table("walk", sinks=["slow"])
    gateway.add_table("dose", sinks=["broken"], expect_every="1s")
    gateway.admin = admin = gateway.add_client("admin", admin=True)
    gateway.add_client("acme", keys=[{"id": "k1", "sha256": "ab" * 32, "expires": "2090-01-01T00:00:00Z"}])
    gateway.start().write("schemas/typo.json", "{")
    assert [admin.post(table, [{"id": 1}, {"id": 2}]).status for table in ("meal", "walk", "dose")] == [
        200,
        202,
        503,
    ]
    assert admin.get(f"/api/meal/files/{gateway.files('incoming', 'meal')[0].name}").status == 200
    return gateway


def test_promtool_accepts_the_metrics(eventful):
    text = eventful.admin.get("/metrics").body
    assert b"landfall_request_duration_seconds_bucket" in text
    promtool("check", "metrics", stdin=text)


def test_prometheus_scrapes_both_listeners_and_raises_an_alert(eventful, tmp_path):
    own_listener = {
        "job_name": "landfall",
        "static_configs": [{"targets": [eventful.settings["metrics_listen"]]}],
    }
    main_listener = {"job_name": "with-key", "static_configs": [{"targets": [f"127.0.0.1:{eventful.port}"]}]}
    main_listener["params"] = {"code": [eventful.admin.key]}

    def values(query):
        return [float(each["value"][1]) for each in ask(prometheus, f"query?query={quote(query)}")["result"]]

    with running_prometheus(tmp_path, [own_listener, main_listener]) as prometheus:
        wait_for(lambda: values("up") == [1, 1], "both scrapes")
        for query in [
            f'landfall_requests_total{{{UPLOADS},status="202"}} == 1',
            f"landfall_request_duration_seconds_count{{{UPLOADS}}} == 3",
            'landfall_records_total{table="meal"} == 2',
            'landfall_bytes_total{table="meal"} == 18',
            'landfall_downloads_total{table="meal"} == 1',
            'landfall_sink_errors_total{sink="broken"} == 1',
            'landfall_buffer_bytes{sink="slow"} > 0',
            'landfall_buffer_age_seconds{sink="slow"} > 0',
            "landfall_reload_failures_total > 0",
            'landfall_key_expiry_timestamp_seconds{client="acme"} == 3786912000',
        ]:
            wait_for(lambda query=query: len(values(query)) == 2, query)
        wait_for(
            lambda: values('ALERTS{alertname="LandfallDeliveryOverdue",table="dose"}'), "the overdue alert"
        )
        wait_for(
            lambda: values('ALERTS{alertname="LandfallReloadFailed",alertstate="firing"}'), "the reload alert"
        )
