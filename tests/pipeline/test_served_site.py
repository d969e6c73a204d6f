from etdrift.history.storage.store import Store
from etdrift.pipeline.served_site import update_site
from tests.history.nights import case, record_run, result


def test_the_latest_page_takes_the_place_of_a_link_and_spares_what_that_led_to(tmp_path):
    store, older = Store.create(tmp_path / "store"), tmp_path / "older.html"
    run = record_run(store, [(case(), result())]).run
    older.write_text("an older page")
    latest = store.reports / run.suite / "latest.html"
    latest.parent.mkdir(parents=True)
    latest.symlink_to(older)

    update_site(store, run)

    assert older.read_text() == "an older page"
    assert run.run_id in latest.read_text() and list(latest.parent.iterdir()) == [latest]
