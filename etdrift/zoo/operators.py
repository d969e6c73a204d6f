"""Models of one operator or a few, in a table for each family. A table has new layers on each call."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import scaled_dot_product_attention as attend

from etdrift.zoo.rows import (
    Argument,
    Block,
    Factory,
    Varying,
    channels_last,
    indices,
    mask,
    positive,
    row,
    wide,
)

BATCH = Varying("batch", (3, 2), bound=4)
LENGTH = Varying("length", (6, 9), bound=12)
SIDE = Varying("side", (8, 10), bound=12)
IMAGE = (1, 4, 8, 7)  # no two sizes alike, so that exchanged axes show
TOKENS = (2, 5, 16)
MATRIX = (6, 20)
_HEADS = (1, 2, 6, 8)


def activation() -> dict[str, Factory]:
    values = wide(*MATRIX)
    return {
        "relu_plain": row(nn.ReLU(), values),
        "hardtanh_asymmetric": row(nn.Hardtanh(-0.5, 2), values),
        "clamp_max_only": row(lambda x: x.clamp(max=0.7), values),
        "leaky_relu_slope": row(nn.LeakyReLU(0.3), values),
        "prelu_shared": row(nn.PReLU(), IMAGE),
        "prelu_per_channel": row(nn.PReLU(4), IMAGE),
        "elu_alpha": row(nn.ELU(0.6), values),
        "gelu_plain": row(nn.GELU(), values),
        "gelu_tanh": row(nn.GELU("tanh"), values),
        "gelu_fp16": row(nn.GELU(), values, dtype=torch.float16),
        "silu_plain": row(nn.SiLU(), values),
        "sigmoid_plain": row(nn.Sigmoid(), values),
        "tanh_plain": row(nn.Tanh(), values),
        "hardswish_plain": row(nn.Hardswish(), values),
        "softplus_beta": row(nn.Softplus(2, threshold=5), values),
        "glu_dim1": row(nn.GLU(1), IMAGE),
        "softmax_plain": row(nn.Softmax(-1), values),
        "softmax_dim1": row(nn.Softmax(1), IMAGE),
        "softmax_channels_last": row(nn.Softmax(-1), channels_last(*IMAGE)),
        "softmax_size1": row(nn.Softmax(-1), (6, 4, 1)),
        "log_softmax_plain": row(nn.LogSoftmax(-1), values),
        "log_of_nan": row(
            torch.log,
            Argument(MATRIX, lambda draws, *sizes: draws.uniform(0.5, 3, *sizes).fill_diagonal_(torch.nan)),
        ),
        "rsqrt_plain": row(torch.rsqrt, positive(*MATRIX)),
    }


def broadcasting() -> dict[str, Factory]:
    return {
        "add_alpha": row(lambda x, y: torch.add(x, y, alpha=2.5), MATRIX, MATRIX),
        "add_rank_raising": row(torch.add, (5, 8), (2, 5, 1)),
        "add_size1_both": row(torch.add, (6, 1, 5), (1, 4, 5)),
        "add_channels_last_mixed": row(torch.add, channels_last(*IMAGE), IMAGE),
        "add_integers": row(torch.add, indices(100, *MATRIX), indices(100, 20)),
        "add_bf16": row(torch.add, MATRIX, (20,), dtype=torch.bfloat16),
        "add_dynamic": row(torch.add, (BATCH, 1, 8), (1, LENGTH, 8)),
        "sub_from_scalar": row(lambda x: 1.5 - x, MATRIX),
        "sub_alpha_rank_raising": row(lambda x, y: torch.sub(x, y, alpha=0.5), (16,), TOKENS),
        "mul_rank0": row(torch.mul, MATRIX, ()),
        "mul_channels_last": row(torch.mul, channels_last(*IMAGE), (4, 1, 1)),
        "mul_fp16": row(torch.mul, TOKENS, (5, 1), dtype=torch.float16),
        "div_rank_raising": row(torch.div, (5, 1), positive(*TOKENS)),
        "div_floor": row(lambda x, y: torch.div(x, y, rounding_mode="floor"), wide(*MATRIX), positive(20)),
        "pow_cube": row(lambda x: x**3, MATRIX),
        "maximum_rank_raising": row(torch.maximum, (7,), IMAGE),
        "greater_size1": row(torch.gt, MATRIX, (6, 1)),
        "where_rank_raising": row(torch.where, mask(5, 1), TOKENS, (16,)),
    }


def reduction() -> dict[str, Factory]:
    return {
        "mean_spatial": row(lambda x: x.mean((2, 3)), (2, 12, 4, 5)),
        "mean_last_keepdim": row(lambda x: x.mean(-1, keepdim=True), IMAGE),
        "mean_channels_last": row(lambda x: x.mean((-1, -2), keepdim=True), channels_last(2, 12, 4, 5)),
        "mean_fp16": row(lambda x: x.mean(1), TOKENS, dtype=torch.float16),
        "mean_dynamic": row(lambda x: x.mean(1), (2, LENGTH, 16)),
        "sum_all": row(torch.sum, positive(*MATRIX)),
        "sum_apart_dims": row(lambda x: x.sum((0, 2)), (3, 8, 4, 2)),
        "sum_size1": row(lambda x: x.sum(1), (6, 1, 20)),
        "amax_keepdim": row(lambda x: x.amax(1, keepdim=True), IMAGE),
        "max_indices": row(lambda x: tuple(x.max(1)), TOKENS),
        "argmin_dim0": row(lambda x: x.argmin(0), MATRIX),
        "var_biased": row(lambda x: x.var(-1, correction=0), TOKENS),
        "cumsum_dim1": row(lambda x: x.cumsum(1), TOKENS),
        "topk_indices": row(lambda x: tuple(x.topk(3)), MATRIX),
    }


def indexing() -> dict[str, Factory]:
    return {
        "embedding_plain": row(nn.Embedding(30, 12), indices(30, 2, 7)),
        "slice_stepped": row(lambda x: x[:, 1::2, 2:-1:3], TOKENS),
        "slice_channels_last": row(lambda x: x[:, 1:3, 2:], channels_last(*IMAGE)),
        "slice_dynamic": row(lambda x: x[:, 1:], (2, LENGTH, 8)),
        "select_negative": row(lambda x: x[:, -2], TOKENS),
        "index_select_dim2": row(lambda x, y: x.index_select(2, y), TOKENS, indices(16, 6)),
        "index_rank_raising": row(lambda x, y, z: x[y, z], MATRIX, indices(6, 4, 1), indices(20, 5)),
        "index_put_accumulate": row(
            lambda x, y, z: x.index_put((y,), z, accumulate=True), MATRIX, indices(6, 4), (4, 20)
        ),
        "gather_dim1": row(lambda x, y: x.gather(1, y), TOKENS, indices(5, 2, 3, 16)),
        "scatter_add_dim1": row(lambda x, y, z: x.scatter_add(1, y, z), MATRIX, indices(20, 6, 4), (6, 4)),
        "masked_fill_size1": row(lambda x, y: x.masked_fill(y, -2.0), TOKENS, mask(2, 1, 16)),
    }


def shape() -> dict[str, Factory]:
    return {
        "permute_rank5": row(lambda x: x.permute(0, 3, 1, 4, 2), (2, 3, 4, 5, 2)),
        "permute_size1": row(lambda x: x.permute(2, 0, 3, 1), (3, 1, 8, 5)),
        "flatten_channels_last": row(nn.Flatten(), channels_last(*IMAGE)),
        "reshape_dynamic": row(lambda x: x.reshape(-1, 4, 4).relu(), (BATCH, 5, 16)),
        "squeeze_size1": row(lambda x: x.squeeze().unsqueeze(-1), (1, 6, 1, 20)),
        "expand_rank_raising": row(lambda x: x.expand(2, 5, 4, 6), (5, 1, 6)),
        "repeat_rank_raising": row(lambda x: x.repeat(2, 1, 3), (4, 5)),
        "cat_three": row(lambda x, y, z: torch.cat([x, 4 * y, z], -1), (4, 3), (4, 9), (4, 1)),
        "cat_same_twice": row(lambda x: torch.cat([x, x], 1), TOKENS),
        "cat_relu6_signed": row(
            Block(
                lambda block, x: torch.cat([x, block.clamp(block.conv(x))], 3),
                conv=nn.Conv2d(4, 4, 1),
                clamp=nn.ReLU6(),
            ),
            IMAGE,
        ),
        "cat_channels_last": row(
            lambda x, y: torch.cat([x, y], 1), channels_last(1, 3, 6, 5), channels_last(1, 2, 6, 5)
        ),
        "stack_last": row(lambda x, y: torch.stack([x, y], -1), MATRIX, MATRIX),
        "split_uneven": row(lambda x: x.split(6, -1), TOKENS),
        "pad_value": row(lambda x: functional.pad(x, (1, 2, 0, 3), value=0.5), IMAGE),
        "pad_replicate": row(nn.ReplicationPad2d((2, 0, 1, 1)), IMAGE),
        "flip_two_dims": row(lambda x: x.flip(0, 2), TOKENS),
        "pixel_shuffle_plain": row(nn.PixelShuffle(2), IMAGE),
        "upsample_nearest_fraction": row(nn.Upsample(scale_factor=1.5), (1, 3, 4, 6)),
        "upsample_bilinear_plain": row(nn.Upsample(scale_factor=2, mode="bilinear"), (1, 3, 4, 5)),
        "upsample_bilinear_fraction": row(nn.Upsample(scale_factor=1.7, mode="bilinear"), (1, 2, 5, 5)),
        "upsample_bilinear_corners": row(
            nn.Upsample((7, 9), mode="bilinear", align_corners=True), (1, 3, 4, 5)
        ),
    }


def convolution() -> dict[str, Factory]:
    signal = (1, 4, 19)
    return {
        "conv1d_plain": row(nn.Conv1d(4, 6, 3), signal),
        "conv1d_even_same": row(nn.Conv1d(4, 6, 4, padding="same"), signal),
        "conv1d_depthwise_dilated": row(nn.Conv1d(4, 4, 3, dilation=2, groups=4), signal),
        "conv1d_transposed": row(nn.ConvTranspose1d(4, 3, 4, stride=2, padding=1), signal),
        "conv1d_dynamic": row(nn.Conv1d(4, 6, 3, padding=1), (1, 4, LENGTH)),
        "conv2d_plain": row(nn.Conv2d(4, 6, 3, padding=1), IMAGE),
        "conv2d_even_same": row(nn.Conv2d(4, 6, (2, 4), padding="same"), IMAGE),
        "conv2d_strided": row(nn.Conv2d(4, 6, (3, 2), stride=(2, 3), padding=(1, 0), bias=False), IMAGE),
        "conv2d_dilated": row(nn.Conv2d(4, 6, 3, dilation=(2, 1), padding=2), IMAGE),
        "conv2d_grouped": row(nn.Conv2d(4, 6, 3, groups=2), IMAGE),
        "conv2d_depthwise_multiplier": row(nn.Conv2d(4, 8, 3, groups=4), IMAGE),
        "conv2d_depthwise_even_same": row(nn.Conv2d(4, 4, 2, padding="same", groups=4), IMAGE),
        "conv2d_reflect": row(nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"), IMAGE),
        "conv2d_size1_channel": row(nn.Conv2d(1, 1, 3), (2, 1, 8, 7)),
        "conv2d_size1_image": row(nn.Conv2d(16, 6, 1), (2, 16, 1, 1)),
        "conv2d_channels_last": row(nn.Conv2d(4, 6, 3), channels_last(*IMAGE)),
        "conv2d_channels_last_weights": row(nn.Conv2d(4, 6, 3), IMAGE, weight_format=torch.channels_last),
        "conv2d_channels_last_both": row(
            nn.Conv2d(4, 6, 3), channels_last(*IMAGE), weight_format=torch.channels_last
        ),
        "conv2d_batch_norm_relu": row(nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), nn.ReLU()), IMAGE),
        "conv2d_transposed": row(nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1, output_padding=1), IMAGE),
        "conv2d_transposed_grouped": row(nn.ConvTranspose2d(4, 4, 2, stride=2, groups=2), (1, 4, 5, 3)),
        "conv2d_transposed_grouped_batch_norm": row(
            nn.Sequential(nn.ConvTranspose2d(4, 6, 2, stride=2, groups=2), nn.BatchNorm2d(6)), (1, 4, 5, 3)
        ),
        "conv2d_fp16": row(nn.Conv2d(4, 6, 3), IMAGE, dtype=torch.float16),
        "conv2d_dynamic": row(nn.Conv2d(4, 6, 3), (1, 4, SIDE, 7)),
        "conv3d_plain": row(nn.Conv3d(2, 3, 2), (1, 2, 4, 5, 6)),
    }


def matmul() -> dict[str, Factory]:
    return {
        "linear_plain": row(nn.Linear(20, 7), MATRIX),
        "linear_rank4_no_bias": row(nn.Linear(7, 5, bias=False), IMAGE),
        "linear_rank1": row(nn.Linear(20, 7), (20,)),
        "linear_size1_output": row(nn.Linear(20, 1), MATRIX),
        "linear_channels_last": row(nn.Linear(7, 5), channels_last(*IMAGE)),
        "linear_shared_weights": row(Block(lambda m, x: m.fc(m.fc(x).relu()), fc=nn.Linear(20, 20)), MATRIX),
        "linear_fp16": row(nn.Linear(20, 7), MATRIX, dtype=torch.float16),
        "linear_bf16": row(nn.Linear(20, 7), MATRIX, dtype=torch.bfloat16),
        "linear_dynamic": row(nn.Linear(16, 7), (BATCH, LENGTH, 16)),
        "matmul_batched": row(torch.bmm, TOKENS, (2, 16, 3)),
        "matmul_rank_raising": row(torch.matmul, (5, 8), (2, 3, 8, 4)),
        "addmm_scaled": row(lambda x, y, z: torch.addmm(x, y, z, beta=0.5, alpha=2), (7,), MATRIX, (20, 7)),
    }


def pooling() -> dict[str, Factory]:
    return {
        "max_pool1d_padded": row(nn.MaxPool1d(3, 2, padding=1), (1, 4, 19)),
        "max_pool2d_plain": row(nn.MaxPool2d(2), IMAGE),
        "max_pool2d_ceil": row(nn.MaxPool2d(3, 2, ceil_mode=True), IMAGE),
        "max_pool2d_dilated": row(nn.MaxPool2d(2, 1, padding=1, dilation=2), IMAGE),
        "max_pool2d_indices": row(nn.MaxPool2d(2, return_indices=True), IMAGE),
        "max_pool2d_channels_last": row(nn.MaxPool2d(2), channels_last(*IMAGE)),
        "max_pool2d_dynamic": row(nn.MaxPool2d(2), (BATCH, 4, 8, 7)),
        "avg_pool2d_padded": row(nn.AvgPool2d(3, 2, padding=1), IMAGE),
        "avg_pool2d_exclude_padding": row(nn.AvgPool2d(3, 2, padding=1, count_include_pad=False), IMAGE),
        "avg_pool2d_ceil": row(nn.AvgPool2d(3, 2, ceil_mode=True, count_include_pad=False), IMAGE),
        "avg_pool2d_divisor": row(nn.AvgPool2d(2, divisor_override=3), IMAGE),
        "avg_pool2d_size1_kernel": row(nn.AvgPool2d(1, 2, count_include_pad=False), IMAGE),
        "adaptive_avg_pool2d_global": row(nn.AdaptiveAvgPool2d(1), (2, 12, 4, 5)),
        "adaptive_avg_pool2d_uneven": row(nn.AdaptiveAvgPool2d((3, 2)), IMAGE),
    }


def normalization() -> dict[str, Factory]:
    return {
        "batch_norm1d_plain": row(nn.BatchNorm1d(20), MATRIX),
        "batch_norm2d_eps_no_affine": row(nn.BatchNorm2d(4, eps=0.1, affine=False), IMAGE),
        "batch_norm2d_channels_last": row(nn.BatchNorm2d(4), channels_last(*IMAGE)),
        "layer_norm_plain": row(nn.LayerNorm(16), TOKENS),
        "layer_norm_two_dims_eps": row(nn.LayerNorm([5, 16], eps=0.1, bias=False), TOKENS),
        "layer_norm_fp16": row(nn.LayerNorm(16), TOKENS, dtype=torch.float16),
        "layer_norm_dynamic": row(nn.LayerNorm(16), (1, LENGTH, 16)),
        "group_norm_plain": row(nn.GroupNorm(2, 4), IMAGE),
        "group_norm_channels_last": row(nn.GroupNorm(2, 4), channels_last(*IMAGE)),
        "instance_norm_affine": row(nn.InstanceNorm2d(4, affine=True), IMAGE),
        "rms_norm_plain": row(nn.RMSNorm(16, eps=1e-6), TOKENS),
        "l2_normalize_dim1": row(functional.normalize, TOKENS),
    }


def attention() -> dict[str, Factory]:
    def masked(block: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return attend(query, key, value, block.band)

    varying = (1, 2, LENGTH, 8)
    band = torch.ones(6, 6, dtype=torch.bool).tril(1).triu(-2)
    heads = nn.MultiheadAttention(16, 2, batch_first=True)
    return {
        "sdpa_plain": row(attend, _HEADS, _HEADS, _HEADS),
        "sdpa_causal": row(partial(attend, is_causal=True), _HEADS, _HEADS, _HEADS),
        "sdpa_masked": row(Block(masked, band=band), _HEADS, _HEADS, _HEADS),
        "sdpa_size1_query_scaled": row(partial(attend, scale=0.7), (1, 2, 1, 8), _HEADS, _HEADS),
        "sdpa_grouped": row(partial(attend, enable_gqa=True), (1, 4, 6, 8), _HEADS, _HEADS),
        "sdpa_fp16": row(attend, _HEADS, _HEADS, _HEADS, dtype=torch.float16),
        "sdpa_dynamic": row(attend, varying, varying, varying),
        "multihead_weights": row(Block(lambda m, x: m.heads(x, x, x), heads=heads), (1, 6, 16)),
    }


def recurrent() -> dict[str, Factory]:
    steps = (2, 2, 8)  # export unrolls them, and every step is a dozen operators
    cell = Block(lambda m, x, y, z: m.cell(x, (y, z)), cell=nn.LSTMCell(8, 6))
    return {
        "rnn_relu": row(nn.RNN(8, 6, nonlinearity="relu"), steps),
        "gru_batch_first": row(nn.GRU(8, 6, batch_first=True), (3, 2, 8)),
        "gru_cell_plain": row(nn.GRUCell(8, 6), (3, 8), (3, 6)),
        "lstm_plain": row(nn.LSTM(8, 6), steps),
        "lstm_bidirectional_size1": row(nn.LSTM(8, 6, bidirectional=True), (1, 2, 8)),
        "lstm_cell_dynamic": row(cell, (BATCH, 8), (BATCH, 6), (BATCH, 6)),
    }


def topology() -> dict[str, Factory]:
    """Graphs that partitioners and memory planners get wrong. No backend takes `fmod`, so it cuts them."""

    def early(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        product = x * y
        return (product + y).sigmoid(), product

    def skip(x: Tensor, y: Tensor) -> Tensor:
        difference = x - y
        return difference.fmod(50.0) * difference

    def convolutions(block: Any, x: Tensor) -> Any:
        return block.second(block.first(x).fmod(50.0))

    def branches(block: Any, x: Tensor) -> tuple[Any, Any]:
        return block.right(x).fmod(50.0).relu(), block.left(x).fmod(50.0).tanh()

    def choose(block: Any, x: Tensor) -> Any:
        return torch.cond(x.sum() > 0, lambda rows: block.fc(rows), lambda rows: rows * 2, (x,))

    return {
        "cond_linear": row(Block(choose, fc=nn.Linear(20, 20)), MATRIX),
        "outputs_reordered": row(lambda x, y: (x * y, x - y, x + y)[::-1], MATRIX, MATRIX),
        "outputs_intermediate": row(early, MATRIX, MATRIX),
        "outputs_repeated": row(lambda x, y: (x + y,) * 2, MATRIX, MATRIX),
        "outputs_input": row(lambda x, y: (x * y, x), MATRIX, MATRIX),
        "outputs_dict": row(lambda x, y: {"sum": x + y, "positive": x > 0}, MATRIX, MATRIX),
        "inputs_unused": row(lambda x, y, z: z * x, MATRIX, MATRIX, MATRIX),
        "partitions_skip": row(skip, MATRIX, MATRIX),
        "partitions_conv2d": row(
            Block(convolutions, first=nn.Conv2d(4, 6, 3), second=nn.Conv2d(6, 3, 3)), IMAGE
        ),
        "partitions_branches": row(Block(branches, left=nn.Linear(20, 8), right=nn.Linear(20, 8)), MATRIX),
    }


def state() -> dict[str, Factory]:
    def accumulate(block: Any, x: Tensor) -> Any:
        return block.total.add_(x) * 2

    def cache(block: Any, position: Tensor, entry: Tensor) -> Any:
        block.rows[:, position] = entry
        return block.rows.sum(1)

    def stream(block: Any, x: Tensor) -> Any:
        window = torch.cat([block.tail, x], -1)
        block.tail.copy_(window[..., -2:])
        return block.conv(window)

    return {
        "state_accumulator": row(Block(accumulate, total=torch.zeros(MATRIX)), MATRIX, sequence=True),
        "state_nonzero_start": row(Block(accumulate, total=torch.ones(MATRIX)), MATRIX, sequence=True),
        "state_kv_cache": row(
            Block(cache, rows=torch.zeros(1, 6, 16)), indices(6, 1), (1, 1, 16), sequence=True
        ),
        "state_streaming_conv1d": row(
            Block(stream, tail=torch.zeros(1, 4, 2), conv=nn.Conv1d(4, 6, 3)), (1, 4, 8), sequence=True
        ),
    }
