"""Every model that `zoo:` can name."""

from collections.abc import Callable, Mapping
from typing import Any

from etdrift.zoo.attention import attention, encoder_layer, gated_ffn, kv_decoder
from etdrift.zoo.digits import depthwise_cnn
from etdrift.zoo.edge import inverted_residual, keyword_spotter, lstm_classifier
from etdrift.zoo.operators import elementwise, graphs, layers, movement

Factory = Callable[[], dict[str, Any]]

ARCHITECTURES: Mapping[str, Factory] = {
    factory.__name__: factory
    for factory in (
        gated_ffn,
        depthwise_cnn,
        attention,
        encoder_layer,
        kv_decoder,
        keyword_spotter,
        inverted_residual,
        lstm_classifier,
    )
}

# Each returns its table with new layers, so that no two loads share a module.
OPERATOR_FAMILIES: tuple[Callable[[], Mapping[str, Factory]], ...] = (
    elementwise.activation,
    elementwise.broadcasting,
    elementwise.reduction,
    movement.indexing,
    movement.shape,
    layers.pooling,
    layers.normalization,
    layers.matmul,
    layers.convolution,
    graphs.attention,
    graphs.recurrent,
    graphs.topology,
    graphs.state,
)


def find(name: str) -> Factory | None:
    if name in ARCHITECTURES:
        return ARCHITECTURES[name]
    return next(filter(None, (family().get(name) for family in OPERATOR_FAMILIES)), None)


def names() -> list[str]:
    return [*ARCHITECTURES, *(name for family in OPERATOR_FAMILIES for name in family())]
