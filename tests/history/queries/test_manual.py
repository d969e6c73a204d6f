import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from etdrift.history.queries.user_sql import ask
from etdrift.history.storage.database import Database
from etdrift.history.storage.runs import reading
from etdrift.history.storage.views import bind, named
from tests.history.nights import copy_of_format_1

DOCS = Path(__file__).parents[3] / "docs"
QUERIES = dict(re.findall(r"^## (.+?)\n\n```sql\n(.+?)```", (DOCS / "queries.md").read_text(), re.M | re.S))


@pytest.fixture(scope="module")
def database(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with reading(copy_of_format_1(tmp_path_factory.mktemp("manual"))) as opened:
        yield opened


@pytest.mark.parametrize("question", QUERIES)
def test_query_has_an_answer(database: Database, question: str) -> None:
    assert list(ask(database, QUERIES[question]).rows)


@pytest.mark.parametrize("name", named("suggestions"))
def test_suggested_query_has_an_answer(database: Database, name: str) -> None:
    ((run_id,),) = ask(database, "SELECT max(run_id) FROM drift").rows
    assert list(ask(database, bind(named("suggestions")[name], {"run_id": run_id})).rows)
