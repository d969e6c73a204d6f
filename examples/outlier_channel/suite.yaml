models:
  - source: model.py:reader
targets: [xnnpack-int8, ethos-u55-128]
limits:
  metric_drop: 0.05
