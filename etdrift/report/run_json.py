"""A run as one JSON object, with the columns of the views."""

import json
from collections import defaultdict
from typing import Any

from etdrift.case import CaseKey
from etdrift.history.queries.summary import RunSummary
from etdrift.history.storage.runs import reading
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.terminal.rows import json_value


def run_json(store: Store, summary: RunSummary, exit_status: int) -> str:
    views: dict[str, defaultdict[CaseKey, list[dict[str, Any]]]] = {}
    with reading(store) as database:
        (run,) = database.rows("view_of_run", "runs", run_id=summary.run_id)
        unchanged = database.rows("view_of_run", "unchanged", run_id=summary.run_id)
        for view in ("cases", "findings", "checks"):
            views[view] = defaultdict(list)
            for row in database.rows("view_of_run", view, run_id=summary.run_id):
                views[view][CaseKey(*(row[part] for part in CaseKey._fields))].append(row)
    cases = [
        views["cases"][case.key][0] | {view: views[view][case.key] for view in ("findings", "checks")}
        for case in summary.cases
    ]
    result = run | {
        "exit_status": exit_status,
        "verdict": wording.verdict(summary),
        "cases": cases,
        "unchanged": unchanged,
    }
    return json.dumps(json_value(result), indent=1)
