"""Operators that move elements and compute little."""

import torch
from torch import nn
from torch.nn import functional

from etdrift.zoo.operators.table import (
    BATCH,
    IMAGE,
    LENGTH,
    MATRIX,
    TOKENS,
    Block,
    Row,
    channels_last,
    indices,
    mask,
    row,
)


def indexing() -> dict[str, Row]:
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


def shape() -> dict[str, Row]:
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
