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
  - {source: "zoo:tag:on-portable", targets: [portable]}
  - {source: "zoo:tag:on-xnnpack-fp32", targets: [xnnpack-fp32]}
  - {source: "zoo:tag:on-xnnpack-int8", targets: [xnnpack-int8]}
  - {source: "zoo:tag:on-xnnpack-int8-dynamic", targets: [xnnpack-int8-dynamic]}
  - {source: "zoo:tag:on-tosa-fp", targets: [tosa-fp]}
  - {source: "zoo:tag:on-tosa-int", targets: [tosa-int]}
  - {source: "zoo:tag:on-ethos-u55-128", targets: [ethos-u55-128]}
  - {source: "zoo:tag:on-ethos-u85-256", targets: [ethos-u85-256]}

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

  # Found by hunts
  - model: log_softmax_channels_last
    kind: mismatch
    stage: run
    bound: 0 dB
    reason: The portable kernel reads a channels_last input as contiguous
  - model: unsqueeze_channels_last
    kind: mismatch
    stage: run
    bound: -6 dB
    reason: The portable kernel leaves the values in the order of its channels_last input
  - model: mul_scalar_rank0_fp16
    kind: mismatch
    stage: lower
    bound: -inf dB
    reason: A float16 tensor of rank 0 becomes float32 when a number is added to it, or multiplies it
  - model: relu6_hardtanh
    kind: mismatch
    stage: run
    bound: -32 dB
    reason: Of two clamps after a product, the first is lost
  - model: add_alpha_broadcast
    kind: mismatch
    stage: run
    bound: 70 steps
    reason: A quantized sum ignores alpha
  - model: cat_pad_beside_elu
    kind: mismatch
    stage: run
    bound: -1 dB
    reason: The padded tensor is all zeros
  - model: conv1d_batch_norm_twice
    kind: mismatch
    stage: quantize
    bound: 6 dB
    reason: prepare_pt2e folds the first norm into the convolution, and drops the second
  - model: conv2d_batch_norm_second_reader
    kind: mismatch
    stage: quantize
    bound: 18 dB
    reason: prepare_pt2e folds the norm in, so the convolution's other reader gets normalized values
  - model: max_indices_alone
    kind: mismatch
    stage: quantize
    bound: -3 dB
    reason: Arm's quantizer returns the largest values in place of their indices
  - model: avg_pool2d_divisor_ceil
    kind: mismatch
    stage: quantize
    bound: -1 dB
    reason: With ceil_mode and divisor_override, Arm's quantizer scales the result wrongly
  - model: mul_scalar_rank0
    kind: mismatch
    stage: quantize
    bound: -inf dB
    reason: Arm's quantizer gives a result of rank 0 the shape [1]
  - model: relu6_neg
    kind: mismatch
    stage: lower
    bound: 140 steps
    reason: The negation of a ReLU6 has a wrong scale in the TOSA
  - model: linear_relu_where
    kind: mismatch
    stage: lower
    bound: 130 steps
    reason: A ReLU is lost before a where with a signed tensor, as in cat_relu6_signed
  - model: conv2d_channels_last_to_pixel
    kind: error
    stage: run
    reason: The delegate gives a 1x1 result of a channels_last input the wrong shape (0x10)
  - model: conv2d_pad
    kind: error
    stage: run
    reason: XNNPACK cannot create the pad after a quantized convolution
  - model: conv2d_depthwise_shared
    kind: error
    stage: run
    reason: XNNPACK cannot create a quantized depthwise convolution that is called twice
  - model: conv1d_transposed_grouped_cat
    kind: error
    stage: run
    reason: XNNPACK cannot create the transposed convolution before a quantized cat
  - model: linear_pool_unsqueeze
    kind: error
    stage: run
    reason: XNNPACK cannot create the node for the unsqueeze
  - model: pool_batch_norm_sdpa
    kind: error
    stage: run
    reason: The delegate cannot propagate its input shapes
  - model: conv2d_transposed_linear
    kind: error
    stage: run
    reason: XNNPACK cannot create the transpose between the two layers
  - model: avg_pool2d_kernel1_ceil
    kind: error
    stage: run
    reason: The TOSA is invalid
  - model: max_values
    kind: error
    stage: lower
    reason: It is delegated as amax, which needs keepdim
  - model: prelu_rank3
    kind: error
    stage: lower
    reason: ChannelsLastTaggedReshapePass asserts
  - model: batch_norm_twice
    kind: error
    stage: lower
    reason: DecomposeBatchNorm raises a KeyError
  - model: permute_output_batch_norm
    kind: error
    stage: lower
    reason: ChannelsLastTaggedReshapePass raises a KeyError
  - model: conv2d_linear
    kind: error
    stage: lower
    reason: Lowering finds only one of the linear's input and weight quantized
  - model: cat_mask_and_float
    kind: error
    stage: quantize
    reason: The quantizer observes an input of cat that is no float
  - model: addmm_parameter
    kind: error
    stage: quantize
    reason: ReplaceScalarWithTensorByProfilePass raises if the bias is a parameter
  - model: conv2d_transposed_grouped_narrowing
    kind: error
    stage: quantize
    reason: The weight's scales do not fit its channels
  - model: group_norm_dynamic
    kind: error
    stage: quantize
    reason: DecomposeVarPass raises
  - model: permute_rms_norm_matmul
    kind: error
    stage: quantize
    reason: A pass takes a view of a tensor that is not contiguous
  - model: sigmoid_avg_pool2d
    kind: error
    stage: lower
    reason: The pooling is delegated in float
  - model: tanh_where
    kind: error
    stage: lower
    reason: One branch of the where is int8, and the other float
  - model: max_pool2d_integers
    kind: error
    stage: lower
    reason: An operator on integers or booleans is delegated, though TOSA has none for them
  - model: softplus_beside_sqrt
    kind: error
    stage: lower
    reason: A pass traces the quantized softplus again, with integers
  - model: stack_rank0_parameter
    kind: error
    stage: lower
    reason: UnsqueezeScalarPlaceholdersPass gives the two tensors different ranks
  - model: batch_norm1d_rank2
    kind: error
    stage: lower
    reason: FuseBatchNorm2dPass makes a 2D convolution of it
  - model: transpose_of_one_axis
    kind: error
    stage: lower
    reason: An input is also an output of the TOSA graph, which Vela refuses
  - model: cat_slice_drops_input
    kind: error
    stage: lower
    reason: Vela removes an input that the slice leaves out, and ExecuTorch's backend then raises
  - model: conv2d_returned_and_read
    kind: [error, output_order]
    stage: lower
    reason: Vela removes a transpose and its inverse, though the first one's result is an output
  - model: masked_fill_beside_conv1d
    kind: mismatch
    stage: lower
    bound: 255 steps
    reason: Vela gives the selection's input the shape that the convolution sees
  - model: chunk_add
    kind: mismatch
    stage: lower
    bound: 255 steps
    reason: Vela broadcasts the rows of a slice that has four
  - model: cat_maximum
    kind: error
    stage: lower
    reason: Vela writes both halves of the cat to its start
  - model: maximum_squeeze_batch_norm
    kind: error
    stage: lower
    reason: Vela's rescale has the shape of one tensor, and the strides of another
  - model: addmm_beta
    kind: mismatch
    stage: run
    bound: 10 dB
    reason: addmm of parameters is wrong if beta is not 1
  - model: sdpa_rank3_other_length
    kind: error
    stage: quantize
    reason: The decomposition takes the lengths of rank-3 inputs for their heads
  - model: tanh_cumsum
    kind: error
    stage: lower
    reason: The sum becomes a convolution with int8 inputs and float weights
  - model: stack_parameter
    kind: error
    stage: lower
    reason: The parameter stays in float inside the delegate
  - model: amin_last
    kind: mismatch
    stage: lower
    bound: 255 steps
    reason: Every value of the result is the first one
  - model: conv2d_add_parameter_conv2d
    kind: buffer_overflow
    stage: lower
    reason: An operation writes into the constants
  - model: softmax_mean_layer_norm
    kind: error
    stage: lower
    reason: Vela leaves out a wait, so a DMA may overwrite the second batch of an input that is still being read
  - model: batch_norm_one_channel_last
    kind: error
    stage: run
    reason: The delegate cannot propagate its input shapes
  - model: softmax_channels_last_dynamic
    kind: error
    stage: lower
    code: fixed size
    reason: The lowering fixes the dynamic size at the example's
  - model: conv2d_replicate_channels_last
    kind: error
    stage: run
    reason: A portable kernel of the padding refuses operands with different dim orders
