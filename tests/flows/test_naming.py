"""Which names of runs Prefect made up."""

import re
from pathlib import Path

import prefect
import pytest
from prefect.states import Scheduled
from prefect.utilities.names import generate_slug

from etdrift.flows.naming import is_made_up

FROM_THE_FORM, FROM_THE_API = Scheduled(message=""), Scheduled()


@pytest.mark.parametrize("message", [None, "Flow run scheduled", "Run from the Prefect UI with defaults"])
def test_the_servers_names(message):
    first = Scheduled(message=message)
    assert [name for _ in range(500) if not is_made_up(name := generate_slug(2), first)] == []


def test_every_name_that_the_form_suggests():
    """Its words are only in the UI's script, where another release of Prefect may change them."""
    scripts = Path(prefect.__ui_v2_static_path__).glob("assets/deployment*.run-*.js")
    script = "".join(path.read_text() for path in scripts)
    adjectives = re.findall(r"\w+", re.search(r"\[`Awesome`.*?\]", script)[0])
    longest = int(re.search(r"maxCharCount:(\d+)", script)[1])
    animals = [each for each in re.search(r"`(Aardvark.*?)`", script)[1].split(".") if len(each) <= longest]
    names = [f"{adjective}-{animal}" for adjective in adjectives for animal in animals]
    assert names and [name for name in names if not is_made_up(name, FROM_THE_FORM)] == []


@pytest.mark.parametrize("first", [FROM_THE_FORM, Scheduled(message="For the release"), FROM_THE_API])
@pytest.mark.parametrize("name", ["debug-llama", "fix-python", "Debug-Llama", "my-test", "Small-Encoders"])
def test_a_name_that_someone_gave(name, first):
    assert not is_made_up(name, first)
