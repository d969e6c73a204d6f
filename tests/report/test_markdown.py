from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from etdrift.history.storage.rows import RunStatus
from etdrift.report.markdown import matrix_markdown, summary_markdown
from tests.report.stories import ODD_NAME, ODD_TEXT_SHOWN, UPGRADE

GITHUB_COMMENT = 65_536


def tokens(markdown):
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
    return [token for block in blocks for token in (block, *(block.children or ()))]


def test_new_failures_come_first_under_their_cause(stories):
    text = summary_markdown(stories.last)
    landmarks = [
        "3 new failures",
        "### New failures: 3 cases",
        UPGRADE,
        "local SQNR 74.0 dB",
        "etdrift repro broken xnnpack-int8",
        "### Faults of the machine",
        "### Fixed (1)",
        "Changes within their limits (1)",
        "Known failures: 1 case",
        "an old kernel",
        "no FVP",
    ]
    assert sorted(landmarks, key=text.index) == landmarks


def test_a_night_with_no_news_says_so(stories):
    text = summary_markdown(stories.second)
    assert "no new failure, 2 known" in text.partition("\n")[0]
    assert "###" not in text


def test_an_interrupted_run_is_no_pass(stories):
    run = replace(stories.last.run, status=RunStatus.INTERRUPTED)
    text = summary_markdown(replace(stories.last, run=run, cases=stories.last.cases[:1]))
    assert "interrupted" in text.partition("\n")[0] and "9 not run" in text and "✅" not in text


def test_a_gate_shows_what_got_better_and_worse_and_what_it_could_not_compare(stories):
    text = summary_markdown(stories.gate)
    assert "| accuracy against eager | 40.0 dB | 42.0 dB | +2.0 dB better |" in text
    assert "| .pte bytes | 10,000 | 12,000 | +2,000 (+20.0%) **worse** |" in text
    assert "newcomer" in text.partition("Not compared with a baseline")[2]
    assert stories.last.run_id in text and str(stories.store.path) not in text


@pytest.mark.parametrize("write", [summary_markdown, matrix_markdown])
def test_names_and_messages_stay_text(stories, write):
    found = tokens(write(stories.last))
    assert any(token.type == "code_inline" and ODD_NAME in token.content for token in found)
    assert not {"link_open", "image", "html_inline"} & {token.type for token in found}
    assert not [token for token in found if token.type in ("text", "html_block") and "alert" in token.content]
    if write is summary_markdown:
        assert any(token.type == "fence" and ODD_TEXT_SHOWN in token.content for token in found)


def test_the_matrix_has_a_cell_for_each_case(stories):
    lines = matrix_markdown(stories.last).splitlines()
    assert lines[0] == "| model | `xnnpack-int8` | `tosa-int` |"
    assert "| `steady` | ✅ pass 40 dB | ⏭️ skipped |" in lines
    assert "| `broken` | ❌ **new fail** 39 dB |  |" in lines


@pytest.mark.parametrize("causes", [1, 2000])
def test_any_run_fits_a_comment(stories, causes):
    broken = next(case for case in stories.last.cases if case.key.model == "broken")
    cases = [
        replace(
            broken,
            owner=replace(broken.owner, model=f"{'é' * 90}{n}"),
            findings=(replace(broken.failures[0], message="wörd " * 9000, cause=f"cause {n % causes}"),),
        )
        for n in range(2000)
    ]
    text = summary_markdown(replace(stories.last, cases=tuple(cases)))
    assert len(text.encode()) < GITHUB_COMMENT
    assert "2,000 new failures" in text and ("1,965 more" if causes == 1 else "does not fit") in text
    assert tokens(text)[-2].content == f"etdrift show {stories.last.run_id} --all"


def test_a_run_that_was_not_recorded_offers_no_command(stories):
    assert "`etdrift repro" in summary_markdown(stories.last)
    assert "`etdrift " not in summary_markdown(stories.last, store_flag=None)
