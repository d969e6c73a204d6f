models:
  - {name: llama, source: model.py:llama}
  - {name: shipped, source: model.py:llama, program: llama.pte}
targets: [xnnpack-8da4w]
