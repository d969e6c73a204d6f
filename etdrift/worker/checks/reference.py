"""Judges one result of a whole program."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from etdrift.case import Tolerances
from etdrift.compare.limits import OUTPUT_SQNR_DB, Conditioning, FloatRule, score_quantized_output
from etdrift.compare.measurements import Comparison
from etdrift.worker.comparison import Recompute, compare, compare_floats, real_values
from etdrift.worker.graphs import QuantParams
from etdrift.worker.tensors import dtype_name


def output_rule(value: Any, tolerances: Tolerances, conditioning: Conditioning) -> FloatRule:
    return FloatRule(dtype_name(value), OUTPUT_SQNR_DB, tolerances.output_sqnr_db, conditioning)


@dataclass(frozen=True)
class Reference:
    value: Any  # in real values
    qparams: QuantParams | None
    quantization_db: float  # what quantization left of it
    conditioning: Conditioning
    recompute: Recompute | None = None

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
        rule = output_rule(self.value, tolerances, self.conditioning)
        if not explain:
            return compare(name, actual, self.value, rule.score, explain=False)
        return compare_floats(name, actual, self.value, rule, self.recompute)
