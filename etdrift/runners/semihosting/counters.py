"""The PMU and memory figures in a runner's log. Runners differ by release, so each one is optional."""

import re

_COUNT = r"(\d{1,18})\b"  # more digits than fit in history's 64 bits are a garbled line
_MEMORY = re.compile(
    r"\b(model_pte_(?:program|loaded)_size|input_file_allocator_used|temp_allocator"
    rf"|method_allocator_(?:used|planned|loaded|input|executor)): *{_COUNT}"
)
_TOTALS = {
    # Not `ethos-u : cycle_cnt`, which is the CPU's time despite its name.
    "npu_cycles": re.compile(rf"\bethosu_pmu_cycle_cntr *: *{_COUNT}"),
    "npu_delegations": re.compile(rf"\bNPU delegations *: *{_COUNT}"),
    "npu_io_copy_bytes": re.compile(rf"\bEthos-U IO copy bytes *: *{_COUNT}"),
}
_DELEGATE_CYCLES = re.compile(rf"\bEthos-U delegate (\w{{1,18}}) PMU cycles *: *{_COUNT}")
_EVENT_NAMES = re.compile(r"Ethos-U PMU Events: *\[([\w, ]*)\]")
_BY_POSITION = re.compile(rf"\bethosu_pmu_cntr(\d{{1,2}}) *: *{_COUNT}")
_BY_EVENT = re.compile(rf"\bPMU counter \d+ event (\w{{1,64}}): *{_COUNT} \(overflow: 0\)")


def memory_counters(log: str) -> dict[str, int]:
    """In bytes, under the runner's own names."""
    return {name: int(count) for name, count in _MEMORY.findall(log)}


def npu_counters(log: str) -> dict[str, int]:
    counters = {name: int(found[-1]) for name, line in _TOTALS.items() if (found := line.findall(log))}
    if "npu_cycles" not in counters and (delegates := dict(_DELEGATE_CYCLES.findall(log))):
        counters["npu_cycles"] = sum(map(int, delegates.values()))
    if counters.get("npu_cycles") == 0:  # the PMU was off
        del counters["npu_cycles"]

    listed = _EVENT_NAMES.search(log)
    events = dict(enumerate(re.findall(r"\w+", listed[1]))) if listed else {}
    for position, count in _BY_POSITION.findall(log):
        counters[_event_key(events.get(int(position), f"counter_{position}"))] = int(count)
    for event, count in _BY_EVENT.findall(log):
        counters[_event_key(event)] = int(count)
    return counters


def _event_key(event: str) -> str:
    name = event.removeprefix("ETHOSU_PMU_").lower()
    return f"pmu_event_{name}" if name[:1].isdigit() else f"pmu_{name}"
