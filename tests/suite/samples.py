FULL = """\
name: nightly
models:
  - name: ffn
    source: models.py:gated_ffn
  - name: resnet18
    source: timm:resnet18.a1_in1k
    inputs: photos/
    calibration: calibration.npz
    targets: [xnnpack-int8]
    limits: {float_sqnr_db: 20, pte_bytes: 12000000}
  - name: shipped
    source: models.py:keywords
    program: release/keywords.pte
targets:
  - xnnpack-fp32
  - name: with-my-pass
    extends: xnnpack-fp32
    passes: [passes.py:fold_scales]
  - name: my-recipe
    extends: ethos-u55-128
    quantize: recipe.py:quantize
    lower: recipe.py:lower
    io: int8
    fvp: {elf: runner.elf}
toolchains:
  - current
  - "1.2.0"
  - {name: main, python: ~/executorch/.venv/bin/python}
requires: [timm]
checks: [outputs, layers, determinism, bounds]
tolerances: {local_sqnr_db: 90, local_steps: 1}
timeout: 600
expected:
  - {model: ffn, target: tosa-int, kind: nondeterministic_build, reason: "…"}
schedule: {cron: "0 2 * * *", timezone: UTC}
"""

ONE_MODEL = "models: [{name: m, source: models.py:m}]\n"
MINIMAL = ONE_MODEL + "targets: [portable]\n"
