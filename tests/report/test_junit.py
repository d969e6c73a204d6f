from dataclasses import replace
from xml.etree import ElementTree

import pytest

from etdrift.errors import UserError
from etdrift.history.storage.rows import RunStatus
from etdrift.report.junit import write_junit
from tests.report.stories import ODD_NAME, ODD_TEXT_SHOWN, UPGRADE


def written(summary, folder):
    path = folder / "new folder" / "junit.xml"
    write_junit(summary, path)
    return ElementTree.parse(path).getroot()


def test_each_case_is_a_test_with_its_outcome(stories, tmp_path):
    root = written(stories.last, tmp_path)
    tests = {(each.get("classname"), each.get("name")): each for each in root.iter("testcase")}
    outcomes = {key: [each.tag for each in test if each.tag != "system-out"] for key, test in tests.items()}
    assert outcomes["nightly.steady", "xnnpack-int8"] == outcomes["nightly.drifted", "xnnpack-int8"] == []
    assert (
        outcomes["nightly.steady", "tosa-int"] == outcomes["nightly.excused", "xnnpack-int8"] == ["skipped"]
    )
    assert outcomes["nightly.offline", "xnnpack-int8"] == ["error"]
    counts = [root.find("testsuite").get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["10", "3", "2", "2"]
    failure = tests["nightly.broken", "xnnpack-int8"].find("failure")
    assert failure.get("type") == "mismatch" and UPGRADE in failure.text and "etdrift repro" in failure.text
    assert ODD_TEXT_SHOWN in tests[f"nightly.{ODD_NAME}", "xnnpack-int8"].find("error").text


def test_an_interrupted_run_has_an_error(stories, tmp_path):
    run = replace(stories.last.run, status=RunStatus.INTERRUPTED)
    (error,) = written(replace(stories.last, run=run, cases=stories.last.cases[:1]), tmp_path).iter("error")
    assert "1 of its 10 cases" in error.get("message")


def test_a_folder_is_refused(stories, tmp_path):
    with pytest.raises(UserError, match="Is a directory"):
        write_junit(stories.last, tmp_path)
