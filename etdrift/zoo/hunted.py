"""Shrunk models in which hunts found a fault of ExecuTorch 1.6.0. docs/faults.md says what each shows."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from etdrift.zoo.rows import Block, Factory, Varying, channels_last, indices, mask, positive, row

IMAGE = (1, 4, 4, 4)
ROWS = (1, 4, 4)


def hunted() -> dict[str, Factory]:
    return {**_on_the_cpu(), **_in_xnnpack(), **_in_a_quantizer(), **_in_arms_lowering(), **_in_vela()}


def _on_the_cpu() -> dict[str, Factory]:
    return {
        "log_softmax_channels_last": row(nn.LogSoftmax(-1), channels_last(1, 3, 4, 3)),
        "conv2d_replicate_channels_last": row(
            nn.Conv2d(3, 4, 3, padding=1, padding_mode="replicate"), channels_last(1, 3, 1, 4)
        ),
        "unsqueeze_channels_last": row(lambda x: x.unsqueeze(0), channels_last(*IMAGE)),
        "mul_scalar_rank0_fp16": row(lambda x: x * 2.0, (), dtype=torch.float16),
    }


def _in_xnnpack() -> dict[str, Factory]:
    def two_clamps(x: Tensor, y: Tensor) -> Tensor:
        return functional.hardtanh(functional.relu6(x.relu() * y))

    def pad_beside_elu(x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        joined = torch.cat([x, y], 1)
        return functional.pad(joined, (1, 1)), functional.elu(joined) * z

    def attend_to_pool(block: Any, x: Tensor, y: Tensor) -> Tensor:
        pooled = block.pool(x)
        return functional.scaled_dot_product_attention(block.norm(pooled), y, pooled)

    def permute_and_norm(block: Any, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        permuted = (x * y).permute(0, 2, 3, 1)
        return permuted, block.norm(permuted)

    def pool_then_unsqueeze(block: Any, x: Tensor) -> Tensor:
        return functional.max_pool2d(block.fc(x), 2).unsqueeze(-1) + 2.0

    return {
        "relu6_hardtanh": row(two_clamps, ROWS, ROWS),
        "batch_norm_one_channel_last": row(nn.BatchNorm2d(1), channels_last(1, 1, 4, 4)),
        "max_values": row(lambda x: x.max(-1)[0], IMAGE),
        "prelu_rank3": row(nn.PReLU(), (1, 2, 4)),
        "batch_norm_twice": row(nn.Sequential(nn.BatchNorm1d(3), nn.BatchNorm1d(3)), (1, 3, 3)),
        "conv2d_channels_last_to_pixel": row(nn.Conv2d(2, 4, 3, 2, 1), channels_last(1, 2, 2, 1)),
        "addmm_beta": row(
            Block(
                lambda block, x: torch.addmm(block.bias, x, block.weight, beta=0.5),
                weight=nn.Parameter(torch.ones(4, 5)),
                bias=nn.Parameter(torch.ones(5)),
            ),
            (1, 4),
        ),
        "add_alpha_broadcast": row(lambda x, y: torch.add(y, x, alpha=2.5), (4,), (1,)),
        "cat_pad_beside_elu": row(pad_beside_elu, (1, 4, 4, 1), (1, 4, 4, 1), (1, 8, 4, 1)),
        "conv2d_pad": row(nn.Sequential(nn.Conv2d(4, 4, 3), nn.ZeroPad2d((1, 1, 0, 0))), IMAGE),
        "conv2d_depthwise_shared": row(
            Block(lambda block, x, y: (block.conv(x), block.conv(y)), conv=nn.Conv2d(4, 4, 3, groups=4)),
            IMAGE,
            IMAGE,
        ),
        "conv1d_transposed_grouped_cat": row(
            Block(
                lambda block, x, y: torch.cat([block.conv(x), y], 1),
                conv=nn.ConvTranspose1d(3, 3, 3, groups=3),
            ),
            (1, 3, 4),
            (1, 3, 6),
        ),
        "pool_batch_norm_sdpa": row(
            Block(attend_to_pool, pool=nn.AdaptiveAvgPool2d(1), norm=nn.BatchNorm2d(4)),
            (1, 4, 4, 3),
            (1, 4, 1, 1),
        ),
        "permute_output_batch_norm": row(
            Block(permute_and_norm, norm=nn.BatchNorm2d(4)), (1, 2, 4, 4), (1, 2, 4, 4)
        ),
        "linear_pool_unsqueeze": row(Block(pool_then_unsqueeze, fc=nn.Linear(4, 4)), (1, 2, 4, 4)),
        "cat_mask_and_float": row(lambda x, y: torch.cat([x, y], 1), mask(*ROWS), ROWS),
        "conv2d_linear": row(nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.Linear(2, 4)), IMAGE),
        "conv2d_transposed_linear": row(
            nn.Sequential(nn.ConvTranspose2d(2, 4, 3), nn.Linear(5, 4, bias=False)), (1, 2, 4, 3)
        ),
    }


def _in_a_quantizer() -> dict[str, Factory]:
    def second_reader(block: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        result = block.conv(x)
        return block.norm(result), result.sigmoid()

    def normed_product(block: Any, x: Tensor, y: Tensor) -> Any:
        return block.norm(x.permute(0, 2, 3, 1)) @ y

    def biased_product(block: Any, x: Tensor, y: Tensor) -> Tensor:
        return torch.addmm(block.bias, x, y)

    return {
        "conv1d_batch_norm_twice": row(
            nn.Sequential(nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.BatchNorm1d(4)), ROWS
        ),
        "conv2d_batch_norm_second_reader": row(
            Block(second_reader, conv=nn.Conv2d(4, 4, 3), norm=nn.BatchNorm2d(4)), IMAGE
        ),
        "sdpa_rank3_other_length": row(
            lambda x, y: functional.scaled_dot_product_attention(x, y, y), (1, 8, 16), (1, 4, 16)
        ),
        "max_indices_alone": row(lambda x: x.max(-1)[1], (1, *IMAGE)),
        "avg_pool2d_divisor_ceil": row(nn.AvgPool2d(2, ceil_mode=True, divisor_override=3), (1, 4, 4, 1)),
        "mul_scalar_rank0": row(lambda x: x * 2.0, ()),
        "addmm_parameter": row(Block(biased_product, bias=nn.Parameter(torch.ones(5))), (4, 4), (4, 5)),
        "conv2d_transposed_grouped_narrowing": row(nn.ConvTranspose2d(6, 4, 3, groups=2), (1, 6, 4, 4)),
        "softmax_channels_last_dynamic": row(
            nn.Softmax(-1), channels_last(1, 3, Varying("height", (3, 2), bound=5), 3)
        ),
        "group_norm_dynamic": row(nn.GroupNorm(1, 4), (1, 4, Varying("height", (5, 4), bound=7), 4)),
        "permute_rms_norm_matmul": row(
            Block(normed_product, norm=nn.RMSNorm(4, 1e-6)), (2, 4, 2, 1), (2, 2, 4, 3)
        ),
    }


def _in_arms_lowering() -> dict[str, Factory]:
    def larger_or_half(x: Tensor, y: Tensor) -> Tensor:
        squashed = x.tanh()
        return torch.where(squashed > y, squashed, y * 0.5)

    def beside_a_transpose(block: Any, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return x.transpose(2, 2), block.conv(y)

    return {
        "relu6_neg": row(Block(lambda block, x: -block.act(x), act=nn.ReLU6()), (1, 3, 4, 4)),
        "linear_relu_where": row(
            Block(lambda block, x, y, z: torch.where(z, block.fc(x).relu(), y), fc=nn.Linear(2, 4)),
            (1, 4, 4, 2),
            IMAGE,
            mask(*IMAGE),
        ),
        "sigmoid_avg_pool2d": row(nn.Sequential(nn.Sigmoid(), nn.AvgPool2d(2)), IMAGE),
        "tanh_cumsum": row(lambda x: x.tanh().cumsum(-1), (1, 4, 3)),
        "stack_parameter": row(
            Block(lambda block, x: torch.stack([x, block.other], -1), other=nn.Parameter(torch.ones(ROWS))),
            ROWS,
        ),
        "tanh_where": row(larger_or_half, IMAGE, IMAGE),
        "max_pool2d_integers": row(nn.MaxPool2d(2), indices(12, 1, 2, 3, 4)),
        "softplus_beside_sqrt": row(
            lambda x, y: (x.sqrt(), functional.softplus(y, 1.0)), positive(*IMAGE), IMAGE
        ),
        "stack_rank0_parameter": row(
            Block(lambda block, x: torch.stack([x, block.other]), other=nn.Parameter(torch.ones(()))), ()
        ),
        "avg_pool2d_kernel1_ceil": row(nn.AvgPool2d(1, stride=2, ceil_mode=True), (1, 4, 4, 1)),
        "batch_norm1d_rank2": row(nn.BatchNorm1d(4), (1, 4)),
        "transpose_of_one_axis": row(
            Block(beside_a_transpose, conv=nn.Conv2d(4, 4, 3, padding=(2, 1))), IMAGE, (1, 4, 4, 2)
        ),
    }


def _in_vela() -> dict[str, Factory]:
    def returned_and_read(block: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        result = block.first(x)
        return result, block.second(result)

    def filled_beside_convolution(block: Any, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return x.masked_fill(y, -2.0), block.conv(x.permute(0, 2, 1))

    return {
        "cat_slice_drops_input": row(lambda x, y: torch.cat([x, y], 1)[..., 1:], (1, 1), (1, 1)),
        "conv2d_returned_and_read": row(
            Block(returned_and_read, first=nn.Conv2d(4, 4, 3), second=nn.Conv2d(4, 4, 3, groups=4)),
            (1, 4, 6, 9),
        ),
        "masked_fill_beside_conv1d": row(
            Block(filled_beside_convolution, conv=nn.Conv1d(3, 4, 3)), (2, 4, 3), mask(2, 4, 3)
        ),
        "softmax_mean_layer_norm": row(
            Block(lambda block, x: block.norm(x.softmax(-1).mean(0)), norm=nn.LayerNorm(4)), (2, 4, 4, 4)
        ),
        "amin_last": row(lambda x: x.amin(-1), (1, 4, 2, 3)),
        "conv2d_add_parameter_conv2d": row(
            Block(
                lambda block, x: block.second(block.first(x) + block.offsets),
                first=nn.Conv2d(3, 4, 2, padding=1),
                offsets=nn.Parameter(torch.ones(1, 4, 5, 3)),
                second=nn.Conv2d(4, 4, 3, groups=4),
            ),
            (1, 3, 4, 2),
        ),
        "cat_maximum": row(lambda x, y, z: torch.maximum(torch.cat([x, y], 1), z), ROWS, ROWS, (1, 8, 4)),
        "chunk_add": row(lambda x, y: x.chunk(2, -1)[0] + y, IMAGE, (2, 1, 4, 4, 2)),
        "maximum_squeeze_batch_norm": row(
            Block(
                lambda block, x, y: block.norm(s := torch.maximum(x, y).squeeze(0)) - s,
                norm=nn.BatchNorm1d(6),
            ),
            (1, 4, 6, 7),
            (1, 4, 6, 7),
        ),
    }
