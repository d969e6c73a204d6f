"""A damaged blob ends in one of the package's own errors."""

import random

import pytest

from etdrift.ethos_u import Simulator
from etdrift.ethos_u.errors import DamagedStream, SimulationError, Unsupported
from etdrift.ethos_u.weight_codecs import decode_fast, decode_standard
from tests.ethos_u import programs
from tests.ethos_u.programs import compiled, one_convolution, one_sum
from tests.ethos_u.streams import Stream
from tests.fuzz.mutations import other_commands, other_words
from tests.fuzz.seeds import weight_streams
from tests.fuzz.targets import TARGETS

FUZZED = [
    *((program, "u55-64") for program in (one_convolution, programs.tables, programs.arithmetic)),
    *((program, "u65-512") for program in (one_convolution, programs.pooling)),
    *((program, "u85-512") for program in (one_convolution, programs.tables, *programs.U85_ONLY)),
]
WEIGHTED = [
    (one_convolution, "u55-64"),
    (one_convolution, "u65-512"),
    (programs.compressible_weights, "u85-256"),
]


def outcome(blob):
    try:
        Simulator(blob, fast_scratch_bytes=0).check()
    except SimulationError as error:
        return type(error).__name__
    return "ran"


@pytest.mark.parametrize("name", ["commands", "weights", "codecs"])
def test_a_short_run_of_the_fuzzer(name):
    """Any error that etdrift does not explain fails it. `make fuzz` is the long run."""
    target, draws = TARGETS[name], random.Random(0)
    seeds = [compiled(*case) for case in (FUZZED if name == "commands" else WEIGHTED)]
    for seed in weight_streams(seeds) if name == "codecs" else seeds:
        for _ in range(20):
            target.read(target.mutate(seed, draws))


def test_damage_reaches_the_operations():
    blob, draws = compiled(one_convolution), random.Random(0)
    outcomes = {outcome(damage(blob, draws)) for damage in (other_commands, other_words) for _ in range(100)}
    assert {"ran", "StreamFault", "DamagedStream"} <= outcomes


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
