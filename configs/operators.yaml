# Tiny models across the operator families, in the variations where backends break.
# A model's first tag is its family, and the others are its variations (docs/models.md).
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
  - {source: "zoo:conv1d_plain", tags: [convolution]}
  - {source: "zoo:conv1d_even_same", tags: [convolution, even_same]}
  - {source: "zoo:conv1d_depthwise_dilated", tags: [convolution, non_default]}
  - {source: "zoo:conv1d_transposed", tags: [convolution, non_default]}
  - {source: "zoo:conv1d_dynamic", tags: [convolution, dynamic]}
  - {source: "zoo:conv2d_plain", tags: [convolution]}
  - {source: "zoo:conv2d_even_same", tags: [convolution, even_same]}
  - {source: "zoo:conv2d_strided", tags: [convolution, non_default]}
  - {source: "zoo:conv2d_dilated", tags: [convolution, non_default]}
  - {source: "zoo:conv2d_grouped", tags: [convolution, non_default]}
  - {source: "zoo:conv2d_depthwise_multiplier", tags: [convolution, non_default]}
  - {source: "zoo:conv2d_depthwise_even_same", tags: [convolution, even_same]}
  - {source: "zoo:conv2d_reflect", tags: [convolution, non_default]}
  - {source: "zoo:conv2d_size1_channel", tags: [convolution, size1]}
  - {source: "zoo:conv2d_size1_image", tags: [convolution, size1]}
  - {source: "zoo:conv2d_channels_last", tags: [convolution, channels_last]}
  - {source: "zoo:conv2d_channels_last_weights", tags: [convolution, channels_last]}
  - {source: "zoo:conv2d_channels_last_both", tags: [convolution, channels_last]}
  - {source: "zoo:conv2d_batch_norm_relu", tags: [convolution]}
  - {source: "zoo:conv2d_transposed", tags: [convolution, non_default]}
  - {source: "zoo:conv2d_transposed_grouped", tags: [convolution, non_default]}
  - {source: "zoo:conv2d_transposed_grouped_batch_norm", tags: [convolution, non_default]}
  - {source: "zoo:conv2d_fp16", tags: [convolution, half], targets: &float ["portable*", "xnnpack-fp32*"]}
  - {source: "zoo:conv2d_dynamic", tags: [convolution, dynamic]}
  - {source: "zoo:conv3d_plain", tags: [convolution]}

  - {source: "zoo:linear_plain", tags: [matmul]}
  - {source: "zoo:linear_rank4_no_bias", tags: [matmul, non_default]}
  - {source: "zoo:linear_rank1", tags: [matmul]}
  - {source: "zoo:linear_size1_output", tags: [matmul, size1]}
  - {source: "zoo:linear_channels_last", tags: [matmul, channels_last]}
  - {source: "zoo:linear_shared_weights", tags: [matmul]}
  - {source: "zoo:linear_fp16", tags: [matmul, half], targets: *float}
  - {source: "zoo:linear_bf16", tags: [matmul, half], targets: *float}
  - {source: "zoo:linear_dynamic", tags: [matmul, dynamic]}
  - {source: "zoo:matmul_batched", tags: [matmul]}
  - {source: "zoo:matmul_rank_raising", tags: [matmul, rank_raising]}
  - {source: "zoo:addmm_scaled", tags: [matmul, non_default]}

  - {source: "zoo:max_pool1d_padded", tags: [pooling, non_default]}
  - {source: "zoo:max_pool2d_plain", tags: [pooling]}
  - {source: "zoo:max_pool2d_ceil", tags: [pooling, non_default]}
  - {source: "zoo:max_pool2d_dilated", tags: [pooling, non_default]}
  - {source: "zoo:max_pool2d_indices", tags: [pooling, outputs]}
  - {source: "zoo:max_pool2d_channels_last", tags: [pooling, channels_last]}
  - {source: "zoo:max_pool2d_dynamic", tags: [pooling, dynamic]}
  - {source: "zoo:avg_pool2d_padded", tags: [pooling, non_default]}
  - {source: "zoo:avg_pool2d_exclude_padding", tags: [pooling, non_default]}
  - {source: "zoo:avg_pool2d_ceil", tags: [pooling, non_default]}
  - {source: "zoo:avg_pool2d_divisor", tags: [pooling, non_default]}
  - {source: "zoo:avg_pool2d_size1_kernel", tags: [pooling, size1]}
  - {source: "zoo:adaptive_avg_pool2d_global", tags: [pooling]}
  - {source: "zoo:adaptive_avg_pool2d_uneven", tags: [pooling, non_default]}

  - {source: "zoo:batch_norm1d_plain", tags: [normalization]}
  - {source: "zoo:batch_norm2d_eps_no_affine", tags: [normalization, non_default]}
  - {source: "zoo:batch_norm2d_channels_last", tags: [normalization, channels_last]}
  - {source: "zoo:layer_norm_plain", tags: [normalization]}
  - {source: "zoo:layer_norm_two_dims_eps", tags: [normalization, non_default]}
  - {source: "zoo:layer_norm_fp16", tags: [normalization, half], targets: *float}
  - {source: "zoo:layer_norm_dynamic", tags: [normalization, dynamic]}
  - {source: "zoo:group_norm_plain", tags: [normalization]}
  - {source: "zoo:group_norm_channels_last", tags: [normalization, channels_last]}
  - {source: "zoo:instance_norm_affine", tags: [normalization, non_default]}
  - {source: "zoo:rms_norm_plain", tags: [normalization]}
  - {source: "zoo:l2_normalize_dim1", tags: [normalization, non_default]}

  - {source: "zoo:relu_plain", tags: [activation]}
  - {source: "zoo:hardtanh_asymmetric", tags: [activation, non_default]}
  - {source: "zoo:clamp_max_only", tags: [activation, non_default]}
  - {source: "zoo:leaky_relu_slope", tags: [activation, non_default]}
  - {source: "zoo:prelu_shared", tags: [activation]}
  - {source: "zoo:prelu_per_channel", tags: [activation, non_default]}
  - {source: "zoo:elu_alpha", tags: [activation, non_default]}
  - {source: "zoo:gelu_plain", tags: [activation]}
  - {source: "zoo:gelu_tanh", tags: [activation, non_default]}
  - {source: "zoo:gelu_fp16", tags: [activation, half], targets: *float}
  - {source: "zoo:silu_plain", tags: [activation]}
  - {source: "zoo:sigmoid_plain", tags: [activation]}
  - {source: "zoo:tanh_plain", tags: [activation]}
  - {source: "zoo:hardswish_plain", tags: [activation]}
  - {source: "zoo:softplus_beta", tags: [activation, non_default]}
  - {source: "zoo:glu_dim1", tags: [activation, non_default]}
  - {source: "zoo:softmax_plain", tags: [activation]}
  - {source: "zoo:softmax_dim1", tags: [activation, non_default]}
  - {source: "zoo:softmax_channels_last", tags: [activation, channels_last]}
  - {source: "zoo:softmax_size1", tags: [activation, size1]}
  - {source: "zoo:log_softmax_plain", tags: [activation]}
  - {source: "zoo:log_of_nan", tags: [activation], targets: *float}
  - {source: "zoo:rsqrt_plain", tags: [activation]}

  - {source: "zoo:mean_spatial", tags: [reduction]}
  - {source: "zoo:mean_last_keepdim", tags: [reduction, non_default]}
  - {source: "zoo:mean_channels_last", tags: [reduction, channels_last]}
  - {source: "zoo:mean_fp16", tags: [reduction, half], targets: *float}
  - {source: "zoo:mean_dynamic", tags: [reduction, dynamic]}
  - {source: "zoo:sum_all", tags: [reduction]}
  - {source: "zoo:sum_apart_dims", tags: [reduction, non_default]}
  - {source: "zoo:sum_size1", tags: [reduction, size1]}
  - {source: "zoo:amax_keepdim", tags: [reduction, non_default]}
  - {source: "zoo:max_indices", tags: [reduction, outputs]}
  - {source: "zoo:argmin_dim0", tags: [reduction, non_default]}
  - {source: "zoo:var_biased", tags: [reduction, non_default]}
  - {source: "zoo:cumsum_dim1", tags: [reduction, non_default]}
  - {source: "zoo:topk_indices", tags: [reduction, outputs]}

  - {source: "zoo:add_alpha", tags: [broadcasting, non_default]}
  - {source: "zoo:add_rank_raising", tags: [broadcasting, rank_raising]}
  - {source: "zoo:add_size1_both", tags: [broadcasting, size1]}
  - {source: "zoo:add_channels_last_mixed", tags: [broadcasting, channels_last]}
  - {source: "zoo:add_integers", tags: [broadcasting]}
  - {source: "zoo:add_bf16", tags: [broadcasting, half], targets: *float}
  - {source: "zoo:add_dynamic", tags: [broadcasting, dynamic]}
  - {source: "zoo:sub_from_scalar", tags: [broadcasting]}
  - {source: "zoo:sub_alpha_rank_raising", tags: [broadcasting, rank_raising, non_default]}
  - {source: "zoo:mul_rank0", tags: [broadcasting, size1]}
  - {source: "zoo:mul_channels_last", tags: [broadcasting, channels_last]}
  - {source: "zoo:mul_fp16", tags: [broadcasting, half], targets: *float}
  - {source: "zoo:div_rank_raising", tags: [broadcasting, rank_raising]}
  - {source: "zoo:div_floor", tags: [broadcasting, non_default]}
  - {source: "zoo:pow_cube", tags: [broadcasting]}
  - {source: "zoo:maximum_rank_raising", tags: [broadcasting, rank_raising]}
  - {source: "zoo:greater_size1", tags: [broadcasting, size1]}
  - {source: "zoo:where_rank_raising", tags: [broadcasting, rank_raising]}

  - {source: "zoo:embedding_plain", tags: [indexing]}
  - {source: "zoo:slice_stepped", tags: [indexing, non_default]}
  - {source: "zoo:slice_channels_last", tags: [indexing, channels_last]}
  - {source: "zoo:slice_dynamic", tags: [indexing, dynamic]}
  - {source: "zoo:select_negative", tags: [indexing, non_default]}
  - {source: "zoo:index_select_dim2", tags: [indexing, non_default]}
  - {source: "zoo:index_rank_raising", tags: [indexing, rank_raising]}
  - {source: "zoo:index_put_accumulate", tags: [indexing, non_default]}
  - {source: "zoo:gather_dim1", tags: [indexing, non_default]}
  - {source: "zoo:scatter_add_dim1", tags: [indexing, non_default]}
  - {source: "zoo:masked_fill_size1", tags: [indexing, size1]}

  - {source: "zoo:permute_rank5", tags: [shape]}
  - {source: "zoo:permute_size1", tags: [shape, size1]}
  - {source: "zoo:flatten_channels_last", tags: [shape, channels_last]}
  - {source: "zoo:reshape_dynamic", tags: [shape, dynamic]}
  - {source: "zoo:squeeze_size1", tags: [shape, size1]}
  - {source: "zoo:expand_rank_raising", tags: [shape, rank_raising]}
  - {source: "zoo:repeat_rank_raising", tags: [shape, rank_raising]}
  - {source: "zoo:cat_three", tags: [shape]}
  - {source: "zoo:cat_same_twice", tags: [shape]}
  - {source: "zoo:cat_relu6_signed", tags: [shape]}
  - {source: "zoo:cat_channels_last", tags: [shape, channels_last]}
  - {source: "zoo:stack_last", tags: [shape]}
  - {source: "zoo:split_uneven", tags: [shape, non_default, outputs]}
  - {source: "zoo:pad_value", tags: [shape, non_default]}
  - {source: "zoo:pad_replicate", tags: [shape, non_default]}
  - {source: "zoo:flip_two_dims", tags: [shape]}
  - {source: "zoo:pixel_shuffle_plain", tags: [shape]}
  - {source: "zoo:upsample_nearest_fraction", tags: [shape, non_default]}
  - {source: "zoo:upsample_bilinear_plain", tags: [shape]}
  - {source: "zoo:upsample_bilinear_fraction", tags: [shape, non_default]}
  - {source: "zoo:upsample_bilinear_corners", tags: [shape, non_default]}

  - {source: "zoo:sdpa_plain", tags: [attention]}
  - {source: "zoo:sdpa_causal", tags: [attention, non_default]}
  - {source: "zoo:sdpa_masked", tags: [attention, non_default]}
  - {source: "zoo:sdpa_size1_query_scaled", tags: [attention, size1, non_default]}
  - {source: "zoo:sdpa_grouped", tags: [attention, non_default]}
  - {source: "zoo:sdpa_fp16", tags: [attention, half], targets: *float}
  - {source: "zoo:sdpa_dynamic", tags: [attention, dynamic]}
  - {source: "zoo:multihead_weights", tags: [attention, outputs]}

  - {source: "zoo:rnn_relu", tags: [recurrent, non_default, outputs]}
  - {source: "zoo:gru_batch_first", tags: [recurrent, non_default, outputs]}
  - {source: "zoo:gru_cell_plain", tags: [recurrent]}
  - {source: "zoo:lstm_plain", tags: [recurrent, outputs]}
  - {source: "zoo:lstm_bidirectional_size1", tags: [recurrent, size1, non_default, outputs]}
  - {source: "zoo:lstm_cell_dynamic", tags: [recurrent, dynamic, outputs]}

  - {source: "zoo:cond_linear", tags: [topology]}
  - {source: "zoo:outputs_reordered", tags: [topology, outputs]}
  - {source: "zoo:outputs_intermediate", tags: [topology, outputs]}
  - {source: "zoo:outputs_repeated", tags: [topology, outputs]}
  - {source: "zoo:outputs_input", tags: [topology, outputs]}
  - {source: "zoo:outputs_dict", tags: [topology, outputs]}
  - {source: "zoo:inputs_unused", tags: [topology]}
  - {source: "zoo:partitions_skip", tags: [topology, partitions]}
  - {source: "zoo:partitions_conv2d", tags: [topology, partitions]}
  - {source: "zoo:partitions_branches", tags: [topology, outputs, partitions]}

  - {source: "zoo:state_accumulator", tags: [state]}
  - {source: "zoo:state_nonzero_start", tags: [state]}
  - {source: "zoo:state_kv_cache", tags: [state]}
  - {source: "zoo:state_streaming_conv1d", tags: [state]}

# ExecuTorch 1.6.0's own faults (docs/faults.md).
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
