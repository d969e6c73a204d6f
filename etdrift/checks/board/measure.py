"""Reads the program alone, so the check holds whatever executes it."""

from etdrift.checks.board import FIT_BOARD
from etdrift.pte.board import Board
from etdrift.pte.streams import Objection, board_faults
from etdrift.worker.session import Session


@FIT_BOARD.served_by
def fit_board(session: Session) -> tuple[Objection, ...]:
    board = Board.of_target(session.case.target.options)
    fast_scratch = {blob: each.fast_scratch_bytes for blob, each in session.build.vela.items()}
    return tuple(board_faults(session.build.program, lambda _: board, fast_scratch))
