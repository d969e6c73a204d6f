"""Every model that `zoo:` can name."""

from collections.abc import Callable, Mapping
from typing import Any

from etdrift.zoo.attention import attention, encoder_layer, gated_ffn, kv_decoder
from etdrift.zoo.digits import depthwise_cnn
from etdrift.zoo.edge import inverted_residual, keyword_spotter, lstm_classifier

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

FACTORIES: Mapping[str, Factory] = {**ARCHITECTURES}
