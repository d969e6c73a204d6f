name: toy
models: [model.py:detector]
targets:
  - {name: toy, backend: toy}
  - name: toy-fast
    extends: toy
    toy: {fast_sigmoid: true}
    toy-sim: {trace: true}
checks: [outputs, layers, determinism, toy-memory]
toy-memory: {bytes: 8192}
expected:
  - {target: toy-fast, kind: mismatch, layer: gate, bound: 33 dB, reason: the fast sigmoid is a straight line}
