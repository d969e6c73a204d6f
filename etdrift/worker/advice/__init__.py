"""Measures, in torch and with no lowering, what each rounding costs a quantized model."""
