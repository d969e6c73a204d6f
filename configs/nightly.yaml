# Pretrained models and the zoo. The first run downloads about 700 MB of weights.
name: nightly
schedule: {cron: "0 2 * * *", timezone: UTC}
requires: [timm, transformers]
timeout: 1800  # one Arm build of MiniLM takes minutes of CPU time

targets:
  - xnnpack-fp32
  - xnnpack-fp16
  - xnnpack-int8
  - xnnpack-int8-dynamic
  - tosa-fp
  - tosa-int
  - ethos-u55-128
  - ethos-u85-256
  - {name: cortex-a76-int8, extends: xnnpack-int8, cpu: cortex-a76}

models:
  - {name: resnet18, source: "timm:resnet18.a1_in1k", tags: [pretrained, vision]}
  - {name: minilm, source: "hf:sentence-transformers/all-MiniLM-L6-v2", tags: [pretrained, text]}

  # These three stay on XNNPACK: Arm's quantizer fails on GPT-2's addmm, and the others take too long to lower.
  - name: distilgpt2
    source: hf:distilbert/distilgpt2
    tags: [pretrained, text]
    targets: ["xnnpack-*"]
  - name: whisper_encoder
    source: hf:openai/whisper-tiny
    tags: [pretrained, speech]
    targets: ["xnnpack-*"]
  - name: dinov2
    source: hf:facebook/dinov2-small
    tags: [pretrained, vision]
    targets: ["xnnpack-*"]

  - {source: "zoo:depthwise_cnn", tags: [zoo, vision]}
  - {source: "zoo:inverted_residual", tags: [zoo, vision]}
  - {source: "zoo:keyword_spotter", tags: [zoo, speech]}
  - {source: "zoo:lstm_classifier", tags: [zoo, speech]}
  - {source: "zoo:gated_ffn", tags: [zoo, text]}
  - {source: "zoo:attention", tags: [zoo, text]}
  - {source: "zoo:encoder_layer", tags: [zoo, text]}
  - {source: "zoo:kv_decoder", tags: [zoo, text]}

expected:
  - model: kv_decoder
    target: [tosa-int, ethos-u85-256]
    kind: error
    stage: lower
    reason: The partitioner leaves the cache's index_put on the CPU, and both its sides in one partition, a cycle
  - model: kv_decoder
    target: tosa-fp
    kind: nondeterministic_build
    stage: partition
    reason: Its two partitions are cut in the order of a set, which depends on the hash seed
  - model: resnet18
    target: ethos-u85-256
    kind: error
    stage: lower
    reason: Vela schedules 397,664 bytes into a cache of 384 KiB, though it fits the model into one of 256 KiB
