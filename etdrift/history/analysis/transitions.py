"""The life of a failure, as a table. `triage` works out what a run observed, and applies the row."""

from enum import Enum, auto
from typing import NamedTuple

from etdrift.vocabulary import Triage


class State(Enum):
    """What history holds about one failure of one case."""

    NONE = auto()
    NOTICE = auto()  # an earlier etdrift gave only a notice for what now fails
    UNREPORTED = auto()  # new in a run that did not finish, so nobody was notified
    NEW = auto()
    KNOWN = auto()
    FLAKY = auto()
    EXPECTED = auto()
    FIXED = auto()

    @property
    def triage(self) -> Triage:
        """The stored label of an open failure."""
        return Triage.NEW if self is State.UNREPORTED else Triage[self.name]


class Observed(Enum):
    """What this run found out about that failure."""

    FAILS = auto()
    WORSE = auto()  # by more than its drift limit since it was reported
    REMEASURED = auto()  # it fails, and its figure cannot be compared with the earlier one
    INTERMITTENT = auto()  # it fails after coming and going, and no change explains that
    # A failure that an entry of `expected` matches takes a second transition, with one of these.
    EXCUSED = auto()
    EXCUSE_LOST = auto()  # it was expected when it last showed, and the entry no longer covers it
    # The run does not have the failure.
    PASSES = auto()
    QUIET = auto()  # the check passed, but the failure shows by chance, so that proves little
    NOT_CHECKED = auto()
    WAIVED = auto()  # the suite now allows it, or it goes on under the name of a layer
    EXPIRED = auto()  # it was fixed, and so much has changed since that its return would be news


class Report(Enum):
    """How summaries and notifications show the failure."""

    NEW = auto()  # since this run, with what changed as its cause
    WORSE = auto()  # as NEW, and its message has the figure that was last reported
    STILL_NEW = auto()  # with the date and the cause of its first run
    KNOWN = auto()  # likewise. Later runs are compared with the figure that was reported
    REMEASURED = auto()  # as KNOWN, but later runs are compared with this run's figure
    FLAKY = auto()  # with how often it shows, and no cause
    EXPECTED = auto()
    STILL_OPEN = auto()
    FIXED = auto()
    NOTHING = auto()


class Transition(NamedTuple):
    after: State
    report: Report


_CONSISTENT = (Observed.FAILS, Observed.WORSE, Observed.REMEASURED)
_UNPROVEN = (Observed.QUIET, Observed.NOT_CHECKED)
_UNEXPECTED = (State.NEW, State.KNOWN, State.FLAKY)
_REPORTED = (*_UNEXPECTED, State.EXPECTED)
_OPEN = (*_REPORTED, State.UNREPORTED)

# The states before, what the run observed, the state after, and what is reported.
_ROWS = (
    ([State.NONE], [Observed.FAILS], State.NEW, Report.NEW),
    ([State.NOTICE], _CONSISTENT, State.KNOWN, Report.KNOWN),
    ([State.UNREPORTED], [*_CONSISTENT, Observed.INTERMITTENT], State.NEW, Report.STILL_NEW),
    (_REPORTED, [Observed.FAILS], State.KNOWN, Report.KNOWN),
    (_REPORTED, [Observed.WORSE], State.NEW, Report.WORSE),
    (_REPORTED, [Observed.REMEASURED], State.KNOWN, Report.REMEASURED),
    ([*_REPORTED, State.FIXED], [Observed.INTERMITTENT], State.FLAKY, Report.FLAKY),
    ([State.FIXED], _CONSISTENT, State.NEW, Report.NEW),
    (_UNEXPECTED, [Observed.EXCUSED], State.EXPECTED, Report.EXPECTED),
    (_UNEXPECTED, [Observed.EXCUSE_LOST], State.NEW, Report.NEW),
    (_OPEN, [Observed.PASSES], State.FIXED, Report.FIXED),
    (_UNEXPECTED, [Observed.QUIET], State.FLAKY, Report.FLAKY),
    ([State.NEW, State.KNOWN], [Observed.NOT_CHECKED], State.KNOWN, Report.STILL_OPEN),
    ([State.FLAKY], [Observed.NOT_CHECKED], State.FLAKY, Report.STILL_OPEN),
    ([State.UNREPORTED], _UNPROVEN, State.UNREPORTED, Report.STILL_OPEN),
    ([State.EXPECTED], _UNPROVEN, State.EXPECTED, Report.STILL_OPEN),
    ([State.FIXED], [Observed.PASSES, *_UNPROVEN], State.FIXED, Report.NOTHING),
    ([State.FIXED], [Observed.EXPIRED], State.NONE, Report.NOTHING),
    ([*_OPEN, State.FIXED], [Observed.WAIVED], State.NONE, Report.NOTHING),
)
TRANSITIONS = {
    (before, observed): Transition(after, report)
    for states, observations, after, report in _ROWS
    for before in states
    for observed in observations
}


def transition(before: State, observed: Observed) -> Transition:
    return TRANSITIONS[before, observed]
