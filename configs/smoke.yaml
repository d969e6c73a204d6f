# A few minutes that show whether the whole pipeline works. Needs no network.
name: smoke
models:
  - {name: gated_ffn, source: "zoo:gated_ffn"}
  - {name: depthwise_cnn, source: "zoo:depthwise_cnn"}  # trained on handwritten digits as it loads
  - {name: attention, source: "zoo:attention"}
targets: [xnnpack-fp32, xnnpack-int8, tosa-int, ethos-u55-128]
