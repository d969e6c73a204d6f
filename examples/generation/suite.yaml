models:
  - source: hf:distilbert/distilgpt2
    generate:
      prompts: [The capital of France is]
      tokens: 8
targets:
  - {name: xnnpack-fp32, limits: {first_departure: 8}}
  - xnnpack-8da4w
checks: [outputs]
