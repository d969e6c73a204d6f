"""Activations, broadcasting and reductions."""

import torch
from torch import nn

from etdrift.zoo.operators.table import (
    BATCH,
    IMAGE,
    LENGTH,
    MATRIX,
    TOKENS,
    Argument,
    Row,
    channels_last,
    indices,
    mask,
    positive,
    row,
    wide,
)


def activation() -> dict[str, Row]:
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
        "gelu_fp16": row(nn.GELU(), values).half(),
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


def broadcasting() -> dict[str, Row]:
    return {
        "add_alpha": row(lambda x, y: torch.add(x, y, alpha=2.5), MATRIX, MATRIX),
        "add_rank_raising": row(torch.add, (5, 8), (2, 5, 1)),
        "add_size1_both": row(torch.add, (6, 1, 5), (1, 4, 5)),
        "add_channels_last_mixed": row(torch.add, channels_last(*IMAGE), IMAGE),
        "add_integers": row(torch.add, indices(100, *MATRIX), indices(100, 20)),
        "add_bf16": row(torch.add, MATRIX, (20,)).half(torch.bfloat16),
        "add_dynamic": row(torch.add, (BATCH, 1, 8), (1, LENGTH, 8)),
        "sub_from_scalar": row(lambda x: 1.5 - x, MATRIX),
        "sub_alpha_rank_raising": row(lambda x, y: torch.sub(x, y, alpha=0.5), (16,), TOKENS),
        "mul_rank0": row(torch.mul, MATRIX, ()),
        "mul_channels_last": row(torch.mul, channels_last(*IMAGE), (4, 1, 1)),
        "mul_fp16": row(torch.mul, TOKENS, (5, 1)).half(),
        "div_rank_raising": row(torch.div, (5, 1), positive(*TOKENS)),
        "div_floor": row(lambda x, y: torch.div(x, y, rounding_mode="floor"), wide(*MATRIX), positive(20)),
        "pow_cube": row(lambda x: x**3, MATRIX),
        "maximum_rank_raising": row(torch.maximum, (7,), IMAGE),
        "greater_size1": row(torch.gt, MATRIX, (6, 1)),
        "where_rank_raising": row(torch.where, mask(5, 1), TOKENS, (16,)),
    }


def reduction() -> dict[str, Row]:
    return {
        "mean_spatial": row(lambda x: x.mean((2, 3)), (2, 12, 4, 5)),
        "mean_last_keepdim": row(lambda x: x.mean(-1, keepdim=True), IMAGE),
        "mean_channels_last": row(lambda x: x.mean((-1, -2), keepdim=True), channels_last(2, 12, 4, 5)),
        "mean_fp16": row(lambda x: x.mean(1), TOKENS).half(),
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
