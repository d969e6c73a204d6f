"""Judges one result of a whole program."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from etdrift.case import Tolerances
from etdrift.compare.limits import OUTPUT_SQNR_DB, Conditioning, score_float, score_quantized_output
from etdrift.compare.measurements import Comparison
from etdrift.compare.slices import worst_part
from etdrift.worker.checks.comparing import compare, real_values
from etdrift.worker.graphs import QuantParams
from etdrift.worker.tensors import dtype_name


@dataclass(frozen=True)
class Reference:
    value: Any  # in real values
    qparams: QuantParams | None
    quantization_db: float  # what quantization left of it
    conditioning: Conditioning

    def judge(self, name: str, value: Any, tolerances: Tolerances, explain: bool = True) -> Comparison:
        qparams, actual = self.qparams, real_values(value, self.qparams)
        if qparams or self.quantization_db < OUTPUT_SQNR_DB["float32"]:
            quantized = partial(
                score_quantized_output,
                dtype=qparams.dtype_name if qparams else "",
                step=qparams.scale if qparams else None,
                quantization_db=self.quantization_db,
                tolerances=tolerances,
            )
            return compare(name, actual, self.value, quantized, explain)
        scorer = partial(
            score_float,
            dtype=dtype_name(self.value),
            conditioning=self.conditioning,
            limit=tolerances.output_sqnr_db,
            defaults=OUTPUT_SQNR_DB,
        )
        finer = partial(worst_part, slack=self.conditioning.slack, setting="output_sqnr_db")
        return compare(name, actual, self.value, scorer, explain, finer if explain else None)
