"""Attention, recurrence, and the shapes of graph that partitioners and memory planners get wrong."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention as attend

from etdrift.zoo.operators.table import BATCH, IMAGE, LENGTH, MATRIX, Block, Row, indices, row

_HEADS = (1, 2, 6, 8)


def attention() -> dict[str, Row]:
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
        "sdpa_fp16": row(attend, _HEADS, _HEADS, _HEADS).half(),
        "sdpa_dynamic": row(attend, varying, varying, varying),
        "multihead_weights": row(Block(lambda m, x: m.heads(x, x, x), heads=heads), (1, 6, 16)),
    }


def recurrent() -> dict[str, Row]:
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


def topology() -> dict[str, Row]:
    """No backend takes `fmod`, so it cuts a graph into partitions."""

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


def state() -> dict[str, Row]:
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
        "state_accumulator": row(Block(accumulate, total=torch.zeros(MATRIX)), MATRIX).stateful(),
        "state_nonzero_start": row(Block(accumulate, total=torch.ones(MATRIX)), MATRIX).stateful(),
        "state_kv_cache": row(Block(cache, rows=torch.zeros(1, 6, 16)), indices(6, 1), (1, 1, 16)).stateful(),
        "state_streaming_conv1d": row(
            Block(stream, tail=torch.zeros(1, 4, 2), conv=nn.Conv1d(4, 6, 3)), (1, 4, 8)
        ).stateful(),
    }
