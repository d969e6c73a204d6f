"""A store stays readable when the plug-in that recorded it is no longer installed."""

from dataclasses import replace

from etdrift.case import Source, Target
from etdrift.findings import Finding, Kind
from etdrift.history.queries.case_details import find_case
from etdrift.history.storage.store import Store
from etdrift.vocabulary import Stage
from tests.history.nights import case, night, result
from tests.report.site.test_building import etdrift


def test_every_report_of_a_case_whose_plugin_is_gone(tmp_path):
    store, planned = Store.create(tmp_path / "store"), case()
    planned = replace(
        planned,
        model=replace(planned.model, source=Source("their_hub", "net")),
        target=Target("npu", "their_backend", runner="their_board"),
        checks=planned.checks | {"their_check"},
    )
    wrong = Finding(Kind.MISMATCH, Stage.RUN, "too hot", code="heat").with_details(check="their_check")
    for findings in ((), (wrong,)):
        night(store, result(*findings, runner="their_board"), planned)

    for name in ("run.html", "run.md", "run.xml"):
        etdrift(store, "report", "--output", tmp_path / name)
        assert "too hot" in (tmp_path / name).read_text()
    etdrift(store, "report", "--site", tmp_path / "site")
    assert "too hot" in next(tmp_path.glob("site/series/*")).read_text()
    assert "too hot" in etdrift(store, "show") and "too hot" in etdrift(store, "diff", "previous", "latest")
    assert "pass -> fail" in etdrift(store, "trend", "ffn", "npu")
    assert find_case(store, "ffn", "npu").case == planned

    # Its check cannot have run, so a pass does not fix the failure.
    later = night(store, result(runner="their_board"), planned)
    assert (later.fixes, [each.finding.code for each in later.unseen]) == ((), ["heat"])
