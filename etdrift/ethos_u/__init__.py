"""A simulation of Arm's Ethos-U NPUs: executes a delegate's blob in NumPy, and checks what hardware does not.

It counts no cycles. docs/simulator.md says what it can and cannot show.
"""

from etdrift.ethos_u.simulator import Simulator

__all__ = ["Simulator"]
