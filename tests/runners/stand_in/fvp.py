"""Stands in for a Corstone FVP, and refuses whatever its contract does not allow.

The first argument is the name of the executable that it acts as.
"""

import argparse
import json
import sys
from pathlib import Path

from tests.runners.stand_in import faults, firmware

VERSION = "Fast Models [0.0.0 (stand-in)]"
COMMAND_LINE_CHARACTERS = 255
MACS = {
    "FVP_Corstone_SSE-300_Ethos-U55": (32, 64, 128, 256),
    "FVP_Corstone_SSE-300_Ethos-U65": (256, 512),
    "FVP_Corstone_SSE-320": (128, 256, 512, 1024, 2048),
}
SEMIHOSTING = {"enable": "1", "stack_base": "0", "heap_limit": "0"}
REQUIRED_300 = {
    "mps3_board.visualisation.disable-visualisation": "1",
    **{f"mps3_board.telnetterminal{number}.start_telnet": "0" for number in (0, 1, 2, 5)},
    "mps3_board.uart0.out_file": "-",
    "mps3_board.uart0.shutdown_on_eot": "1",
    **{f"cpu0.semihosting-{name}": value for name, value in SEMIHOSTING.items()},
}
REQUIRED_320 = {
    "mps4_board.visualisation.disable-visualisation": "1",
    "vis_hdlcd.disable_visualisation": "1",
    "mps4_board.telnetterminal0.start_telnet": "0",
    "mps4_board.uart0.out_file": "-",
    "mps4_board.uart0.shutdown_on_eot": "1",
    "mps4_board.uart0.unbuffered_output": "1",
    **{f"mps4_board.subsystem.cpu0.semihosting-{name}": value for name, value in SEMIHOSTING.items()},
}


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"Error: {complaint}")


def main(name: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(name, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=VERSION)
    parser.add_argument("-C", action="append", required=True, dest="parameters")
    parser.add_argument("-a", required=True, type=Path, dest="elf")
    parser.add_argument("--timelimit", required=True, type=int)
    options = parser.parse_args(arguments)

    given = dict(parameter.split("=", 1) for parameter in options.parameters)
    require(len(given) == len(options.parameters), "a parameter is set twice")
    required, prefix = (REQUIRED_320, "mps4_board.subsystem.") if name.endswith("320") else (REQUIRED_300, "")
    for key, value in required.items():
        require(given.pop(key, None) == value, f"{key} must be {value}")
    macs = int(given.pop(f"{prefix}ethosu.num_macs"))
    folder = Path(given.pop(f"{prefix}cpu0.semihosting-cwd"))
    command_line = given.pop(f"{prefix}cpu0.semihosting-cmd_line")[:COMMAND_LINE_CHARACTERS]
    extra = given.pop(f"{prefix}ethosu.extra_args", None)
    require(not given, f"parameter not found: {', '.join(given)}")
    require(macs in MACS[name], f"num_macs cannot be {macs}")
    require(extra in (None, "--fast"), f"unknown extra_args {extra}")
    require(folder.is_absolute() and folder.is_dir(), f"{folder} is no folder")

    elf = json.loads(options.elf.read_text())
    firmware.say("telnetterminal0: Listening for serial connection on port 5000", "\tEthos-U rev 0 --- today")
    if extra:
        firmware.say(*faults.TIMING_ADAPTER)
    status = firmware.run(elf, command_line.split(" ")[1:], folder, macs)
    firmware.say("Info: /OSCI/SystemC: Simulation stopped by user.")
    firmware.say("[warning ][main@0][1520 ns] Simulation stopped by user")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
