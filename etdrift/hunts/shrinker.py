"""Makes a failing model smaller for as long as it fails in the same way."""

from collections.abc import Callable, Iterator

from etdrift.case import Case
from etdrift.hunts.bench import Bench
from etdrift.hunts.symptoms import Failure

# Most models are done after 15 to 25. This bounds one that shrinks by many small steps.
_MOST_TRIES = 80


def smaller_failures(bench: Bench, case: Case, failure: Failure, shapes: bool = True) -> Iterator[Failure]:
    """Each is smaller than the last. Several tries run at once, with the result of running them in turn."""
    done: set[str] = set()  # the labels of reductions that lost the failure
    passed: set[str] = set()  # and the models that they gave
    tries = 0
    while tries < _MOST_TRIES:
        batch: list[tuple[str, str, Callable[[], Failure | None]]] = []
        labels = set(done)
        while len(batch) < bench.slots():
            found = bench.drawing.next_reduction(failure.specimen.sketch, failure.suspect, labels)
            if found is None or (found[0].startswith(("small ", "size ")) and not shapes):
                break
            label, specimen = found
            labels.add(label)
            if specimen.code not in passed and all(specimen.code != code for _, code, _ in batch):
                batch.append((label, specimen.code, bench.start_like(case, specimen, failure)))
        if not batch:
            return
        for label, code, smaller in [(label, code, wait()) for label, code, wait in batch]:
            tries += 1
            if smaller:
                # With fewer steps, a step that was needed before may no longer be.
                if len(smaller.specimen.sketch.steps) < len(failure.specimen.sketch.steps):
                    done = {each for each in done if not each.startswith("bypass ")}
                failure = smaller
                yield failure
                break
            done.add(label)
            passed.add(code)
