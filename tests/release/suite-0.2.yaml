# release-0.2.zip holds two nights of this suite, as commit fa571ea recorded them.
name: released
retention_days: null
models: [models.py:ladder]
targets:
  - xnnpack-fp32
  - xnnpack-fp16
  - xnnpack-int8
  - ethos-u55-128
  - {name: broken, extends: portable, passes: [models.py:wrong_activation]}
  - {name: excused, extends: portable, passes: [models.py:wrong_activation]}
  - {name: raising, extends: portable, passes: [passes.py:refuses_relu]}
expected:
  - {target: excused, kind: mismatch, reason: planted}
