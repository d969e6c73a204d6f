"""Operators with weights or windows."""

import torch
from torch import nn
from torch.nn import functional

from etdrift.zoo.operators.table import (
    BATCH,
    IMAGE,
    LENGTH,
    MATRIX,
    SIDE,
    TOKENS,
    Block,
    Row,
    channels_last,
    row,
)


def convolution() -> dict[str, Row]:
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
        "conv2d_channels_last_weights": row(nn.Conv2d(4, 6, 3), IMAGE).channels_last_weights(),
        "conv2d_channels_last_both": row(nn.Conv2d(4, 6, 3), channels_last(*IMAGE)).channels_last_weights(),
        "conv2d_batch_norm_relu": row(nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), nn.ReLU()), IMAGE),
        "conv2d_transposed": row(nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1, output_padding=1), IMAGE),
        "conv2d_transposed_grouped": row(nn.ConvTranspose2d(4, 4, 2, stride=2, groups=2), (1, 4, 5, 3)),
        "conv2d_transposed_grouped_batch_norm": row(
            nn.Sequential(nn.ConvTranspose2d(4, 6, 2, stride=2, groups=2), nn.BatchNorm2d(6)), (1, 4, 5, 3)
        ),
        "conv2d_fp16": row(nn.Conv2d(4, 6, 3), IMAGE).half(),
        "conv2d_dynamic": row(nn.Conv2d(4, 6, 3), (1, 4, SIDE, 7)),
        "conv3d_plain": row(nn.Conv3d(2, 3, 2), (1, 2, 4, 5, 6)),
    }


def matmul() -> dict[str, Row]:
    return {
        "linear_plain": row(nn.Linear(20, 7), MATRIX),
        "linear_rank4_no_bias": row(nn.Linear(7, 5, bias=False), IMAGE),
        "linear_rank1": row(nn.Linear(20, 7), (20,)),
        "linear_size1_output": row(nn.Linear(20, 1), MATRIX),
        "linear_channels_last": row(nn.Linear(7, 5), channels_last(*IMAGE)),
        "linear_shared_weights": row(Block(lambda m, x: m.fc(m.fc(x).relu()), fc=nn.Linear(20, 20)), MATRIX),
        "linear_fp16": row(nn.Linear(20, 7), MATRIX).half(),
        "linear_bf16": row(nn.Linear(20, 7), MATRIX).half(torch.bfloat16),
        "linear_dynamic": row(nn.Linear(16, 7), (BATCH, LENGTH, 16)),
        "matmul_batched": row(torch.bmm, TOKENS, (2, 16, 3)),
        "matmul_rank_raising": row(torch.matmul, (5, 8), (2, 3, 8, 4)),
        "addmm_scaled": row(lambda x, y, z: torch.addmm(x, y, z, beta=0.5, alpha=2), (7,), MATRIX, (20, 7)),
    }


def pooling() -> dict[str, Row]:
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


def normalization() -> dict[str, Row]:
    return {
        "batch_norm1d_plain": row(nn.BatchNorm1d(20), MATRIX),
        "batch_norm2d_eps_no_affine": row(nn.BatchNorm2d(4, eps=0.1, affine=False), IMAGE),
        "batch_norm2d_channels_last": row(nn.BatchNorm2d(4), channels_last(*IMAGE)),
        "layer_norm_plain": row(nn.LayerNorm(16), TOKENS),
        "layer_norm_two_dims_eps": row(nn.LayerNorm([5, 16], eps=0.1, bias=False), TOKENS),
        "layer_norm_fp16": row(nn.LayerNorm(16), TOKENS).half(),
        "layer_norm_dynamic": row(nn.LayerNorm(16), (1, LENGTH, 16)),
        "group_norm_plain": row(nn.GroupNorm(2, 4), IMAGE),
        "group_norm_channels_last": row(nn.GroupNorm(2, 4), channels_last(*IMAGE)),
        "instance_norm_affine": row(nn.InstanceNorm2d(4, affine=True), IMAGE),
        "rms_norm_plain": row(nn.RMSNorm(16, eps=1e-6), TOKENS),
        "l2_normalize_dim1": row(functional.normalize, TOKENS),
    }
