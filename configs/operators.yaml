# Tiny models across the operator families, in the variations where backends break.
# Half-precision models leave out the int8 targets, whose quantizers take float32.
name: operators
allow_idle_target: true  # many of these operators are ones that a backend leaves to the CPU, or in float
targets:
  - portable
  - xnnpack-fp32
  - xnnpack-int8
  - tosa-int
  - ethos-u55-64
  - ethos-u55-128
  - ethos-u65-256
  - ethos-u85-256
  - {name: portable-cores, extends: portable, cpu: &cores [native, cortex-a76]}
  - {name: xnnpack-fp32-cores, extends: xnnpack-fp32, cpu: *cores}
  - {name: xnnpack-int8-cores, extends: xnnpack-int8, cpu: *cores}
models:
  - {source: "zoo:tag:half", targets: &float ["portable*", "xnnpack-fp32*"]}
  - {source: "zoo:log_of_nan", tags: [activation], targets: *float}
  - "zoo:tag:operator"

expected:
  - model: [add_channels_last_mixed, batch_norm2d_channels_last, cat_channels_last, mul_channels_last,
            slice_channels_last, softmax_channels_last]
    target: "portable*"
    kind: error
    stage: run
    reason: Lowering accepts channels_last tensors that the portable kernel refuses with 0x12
  - model: group_norm_channels_last
    target: ["portable*", "xnnpack-*"]
    kind: error
    stage: run
    reason: Lowering accepts channels_last tensors that the portable kernel refuses with 0x12
  - model: softmax_channels_last
    target: "xnnpack-*"
    kind: mismatch
    stage: run
    bound: -3 dB
    reason: XNNPACK gives a wrong softmax of a channels_last input, and no error
  - model: [conv2d_channels_last_weights, conv2d_channels_last_both]
    target: "xnnpack-*"
    kind: error
    stage: lower
    reason: ChannelsLastTaggedReshapePass asserts on channels_last weights
  - model: [add_channels_last_mixed, cat_channels_last, linear_channels_last, mul_channels_last]
    target: "xnnpack-int8*"
    kind: error
    stage: run
    reason: The delegate cannot propagate the shape of a quantized channels_last input
  - model: mul_rank0
    target: "xnnpack-int8*"
    kind: error
    stage: lower
    reason: ChannelsLastTaggedReshapePass indexes a tensor of rank 0
  - model: linear_shared_weights
    target: "xnnpack-int8*"
    kind: mismatch
    layer: fc
    bound: 10 steps
    reason: The second call of a shared linear is off by a constant in each channel
  - model: state_nonzero_start
    target: ["portable*", "xnnpack-*"]
    kind: mismatch
    stage: lower
    reason: A mutated buffer loses its initial value
  - model: [state_accumulator, state_nonzero_start]
    target: [tosa-int, "ethos-*"]
    kind: mismatch
    stage: quantize
    reason: Arm's quantizer drops the write to a buffer
  - model: [add_dynamic, conv1d_dynamic, conv2d_dynamic, layer_norm_dynamic, linear_dynamic, lstm_cell_dynamic,
            max_pool2d_dynamic, mean_dynamic, reshape_dynamic, sdpa_dynamic]
    target: tosa-int
    kind: error
    reason: TOSA 1.0 has no dynamic shapes, yet they are not left on the CPU; a pass raises, or the TOSA is invalid
  - model: lstm_cell_dynamic
    target: ["portable*", "xnnpack-*"]
    kind: error
    stage: lower
    code: fixed size
    reason: The IR validity check runs the graph on its symbolic sizes, and fixes the batch at the example's
  - model: max_indices
    target: [tosa-int, "ethos-*"]
    kind: error
    stage: quantize
    reason: Arm's quantizer raises on the indices of max, where it could leave them in float
  - model: index_put_accumulate
    target: [tosa-int, ethos-u85-256]
    kind: error
    stage: run
    reason: It is delegated, and the reference model calls the result unpredictable
  - model: index_put_accumulate
    target: [tosa-int, "ethos-*"]
    kind: mismatch
    stage: quantize
    bound: 9.7 dB
    reason: AccumulateIndexPutPass gathers, adds and puts back, so an index that comes twice is added once
  - model: scatter_add_dim1
    target: [tosa-int, "ethos-*"]
    kind: error
    stage: run
    reason: The index is cast to int32, which the portable kernel refuses
  - model: gather_dim1
    target: ["ethos-u55-*", ethos-u65-256]
    kind: error
    stage: run
    reason: It stays on the CPU with its index cast to int32, which the portable kernel refuses
  - model: mean_dynamic
    target: "ethos-*"
    kind: error
    stage: quantize
    reason: Arm's quantizer raises on a mean over a dynamic size, where it could leave it in float
  - model: partitions_skip
    target: tosa-int
    kind: nondeterministic_build
    stage: partition
    reason: Partitions are cut in the order of a set
  - model: cat_relu6_signed
    target: [tosa-int, "ethos-*"]
    kind: mismatch
    layer: clamp
    bound: 171 steps
    reason: A ReLU6 is lost when it shares the range of a cat with a signed tensor
  - model: upsample_bilinear_fraction
    target: "xnnpack-*"
    kind: mismatch
    layer: layer
    bound: 8 dB
    reason: &ratio The delegates sample by the ratio of the sizes, and torch by the scale factor
  - model: upsample_bilinear_fraction
    target: [tosa-int, ethos-u85-256]
    kind: mismatch
    layer: layer
    bound: 60 steps
    reason: *ratio
  - model: log_of_nan
    target: "xnnpack-fp32*"
    kind: mismatch
    stage: run
    reason: XNNPACK's logarithm of NaN is a number
  - model: conv2d_transposed_grouped_batch_norm
    target: ["xnnpack-*", tosa-int, "ethos-*"]
    kind: error
    reason: Folding the batch norm takes the weight's second axis for all output channels, where it has one group's
  - model: cond_linear
    target: "xnnpack-*"
    kind: error
    stage: lower
    reason: The partitioner keeps the linear in the branch whole, and then does not delegate it
