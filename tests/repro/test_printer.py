"""The printer copies a lowering's source into a script, or says that it cannot."""

import sys

import pytest

from etdrift.repro.printer import UnprintableError, standalone

SCRIPT = '''"""A script."""
import gc, math
import os.path
from vendor.lowering import to_edge, quantizer


def export():
    return math.floor(to_edge())
'''


@pytest.fixture
def printed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/__init__.py").touch()

    def print_lowering(source):
        (tmp_path / "vendor/lowering.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
        return standalone(SCRIPT, ["vendor.lowering"])

    yield print_lowering
    sys.modules.pop("vendor", None)


def test_a_function_comes_with_what_it_needs_and_with_what_registers_itself(printed):
    text, packages = printed(
        '''"""Ours."""

from __future__ import annotations

import json, sdk
from functools import cache

from . import delegate  # registers itself
from .partitioner import Partitioner as Ours
from .quantizing import Quantizer

LEVELS = {}; LEVELS["é"] = 1  # a comment
sdk.start()


def quantizer():
    return Quantizer(json)


# Why.
@cache
def to_edge(quantizer=None):
    return Ours(LEVELS, quantizer)
'''
    )

    assert packages == {"__future__", "functools", "sdk", "vendor"}
    assert text == (
        '''"""A script."""

from __future__ import annotations

import math
import os.path
from functools import cache

import sdk
from vendor import delegate
from vendor.partitioner import Partitioner as Ours

LEVELS = {}; LEVELS["é"] = 1  # a comment
sdk.start()


# Why.
@cache
def to_edge(quantizer=None):
    return Ours(LEVELS, quantizer)


def export():
    return math.floor(to_edge())
'''
    )


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def other(): ...", "does not define to_edge"),
        ("def export(): ...\ndef to_edge(): export()", "two things called export"),
        ("import numpy as math\ndef to_edge(): math.e", "two things called math"),
        ("def to_edge(): open(__file__)", "its own name or place"),
        ("def to_edge(): ...\nif __name__ == '__main__': to_edge()", "its own name or place"),
        ("def to_edge():\n    from . import delegate", "cannot follow"),
        ("import etdrift\ndef to_edge(): etdrift.run()", "cannot follow"),
        ("from sdk import *\ndef to_edge(): ...", "cannot follow"),
    ],
)
def test_code_that_would_change_its_meaning_is_not_printed(printed, source, said):
    with pytest.raises(UnprintableError, match=said):
        printed(source)


def test_a_class_body_may_read_a_global_of_the_same_name(printed):
    text, _ = printed(
        "width = 4\nclass Options:\n    width = width\ndef to_edge():\n    return Options.width\n"
    )
    exec(text, scope := {})
    assert scope["export"]() == 4
