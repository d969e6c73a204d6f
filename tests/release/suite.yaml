# format-1.zip holds two nights of this suite, as commit 9d083bd recorded and merged them.
name: released
retention_days: null
models: [models.py:ladder]
targets:
  - xnnpack-fp32
  - ethos-u55-128
  - {name: broken, extends: portable, passes: [models.py:wrong_activation]}
  - {name: padded, extends: portable, passes: [models.py:padding]}
