"""A damaged blob ends in one of the package's own errors."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from etdrift.ethos_u import Simulator
from etdrift.ethos_u.errors import DamagedStream, SimulationError, Unsupported
from etdrift.ethos_u.weight_codecs import decode_fast, decode_standard
from tests.ethos_u import programs
from tests.ethos_u.programs import compiled, one_convolution, one_sum
from tests.ethos_u.streams import Stream

FUZZED = [
    *((program, "u55-64") for program in (one_convolution, programs.tables, programs.arithmetic)),
    *((program, "u65-512") for program in (one_convolution, programs.pooling)),
    *((program, "u85-512") for program in (one_convolution, programs.tables, *programs.U85_ONLY)),
]


def outcome(blob):
    try:
        Simulator(blob, fast_scratch_bytes=0).check()
    except SimulationError as error:
        return type(error).__name__
    return "ran"


def with_other_bytes(blob, draws):
    changed = bytearray(blob)
    for _ in range(draws.randint(1, 3)):
        changed[draws.randrange(len(blob))] = draws.randrange(256)
    return bytes(changed)


def with_other_values(blob, draws):
    """Every command stays valid, so the damage reaches the operations."""
    stream = Stream(blob)
    for _ in range(draws.randint(1, 3)):
        index = draws.randrange(len(stream.commands))
        command = stream.commands[index]
        field, bits = ("payload", 32) if command.size == 8 and draws.random() < 0.7 else ("parameter", 16)
        value = draws.choice([0, (1 << bits) - 1, getattr(command, field) ^ 1 << draws.randrange(bits)])
        stream.commands[index] = replace(command, **{field: value})
    return stream.blob()


@pytest.mark.parametrize("damage", [with_other_bytes, with_other_values])
def test_fuzzed_blobs(damage):
    draws = random.Random(0)
    outcomes = Counter(outcome(damage(compiled(*case), draws)) for case in FUZZED for _ in range(80))
    assert {"ran", "StreamFault", "DamagedStream"} <= set(outcomes)


def test_a_blob_that_is_cut_anywhere():
    blob = compiled(one_convolution)
    assert {outcome(blob[:length]) for length in range(len(blob))} == {"DamagedStream"}


@pytest.mark.parametrize("decode", [decode_standard, decode_fast])
def test_random_bytes_are_no_weights(decode):
    draws = random.Random(0)
    for _ in range(300):
        with pytest.raises(DamagedStream, match="weight"):
            decode(draws.randbytes(draws.randrange(200)), 100_000)


def test_weights_that_are_cut_short():
    stream = Stream(compiled(one_convolution)).insert("OP_CONV", WEIGHT_LENGTH=160)
    with pytest.raises(DamagedStream, match=r"\(CONV\) at offset .* weights end in the middle"):
        Simulator(stream.blob()).check()


def test_commands_without_a_stop():
    with pytest.raises(DamagedStream, match="without a stop"):
        Simulator(Stream(compiled(one_sum)).remove("OP_STOP").blob())


def test_an_endless_loop():
    with pytest.raises(DamagedStream, match="never stop"):
        Simulator(Stream(compiled(one_sum, "u85-256")).insert("OP_STOP", OP_BRANCH=0).blob())


def test_the_newer_driver_payload_is_no_damage():
    with pytest.raises(Unsupported, match="COP2"):
        Simulator(compiled(one_sum, "u85-256", "Shared_Sram", "--cop-format=COP2"))


def test_depthwise_weights_in_the_fast_format():
    blob = compiled(lambda g: g.conv(g.input(1, 3, 3, 16), None, (3, 2)), "u85-1024")
    with pytest.raises(Unsupported, match="depthwise weights in the fast format"):
        Simulator(Stream(blob).insert("OP_DEPTHWISE", WEIGHT_FORMAT=1).blob()).check()
