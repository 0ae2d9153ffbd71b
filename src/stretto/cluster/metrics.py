"""The replicas' /metrics as one report, so that a scrape of the front sees them all."""

import re
from collections.abc import Mapping

_SAMPLE = re.compile(r"([^ {]+)(?:\{(.*)\})? (.*)")


def merged(reports: Mapping[str, str]) -> str:
    """Each sample gets the label `replica`. Prometheus wants a metric's lines together."""
    metrics: dict[str, dict[str, None]] = {}
    for replica, report in sorted(reports.items()):
        for line in report.splitlines():
            if line.startswith("# "):
                metrics.setdefault(line.split()[2], {})[line] = None
            elif sample := _SAMPLE.fullmatch(line):
                name, labels, value = sample.groups()
                labels = ",".join(filter(None, (f'replica="{replica}"', labels)))
                metrics.setdefault(name, {})[f"{name}{{{labels}}} {value}"] = None
    return "".join(f"{line}\n" for lines in metrics.values() for line in lines)
