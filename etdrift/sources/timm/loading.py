"""Loads a model of timm, with the preprocessing of its weights."""

from typing import Any

from etdrift.errors import UserError
from etdrift.sources import stock
from etdrift.support.suggestions import suggestion_sentence
from etdrift.worker.models.model import Model
from etdrift.worker.models.user_code import require


def load(name: str, /, **options: Any) -> Model:
    origin = f"timm:{name}"
    timm = require("timm", origin)
    size = stock.positive(options, "image_size", origin)
    is_registered = ":" not in name  # not hf-hub: or local-dir:
    if is_registered and name not in (known := {*timm.list_models(), *timm.list_pretrained()}):
        raise UserError(f"timm has no model `{name}`.{suggestion_sentence(name, known)}")
    options = {"pretrained": True, "exportable": True, **options}
    if size and is_registered and timm.get_pretrained_cfg(name).fixed_input_size:
        options.setdefault("img_size", size)
    with stock.hub_failures(origin):
        module = timm.create_model(name, **options)
    config = timm.data.resolve_model_data_config(module)
    if size := size or options.get("img_size"):
        config["input_size"] = (config["input_size"][0], *timm.layers.to_2tuple(size))
    transform = timm.data.create_transform(**config)
    is_grey = options.get("in_chans", config["input_size"][0]) == 1

    def prepare(image: Any) -> Any:
        pixels = transform(image)
        return pixels.mean(0, keepdim=True) if is_grey else pixels

    return stock.image_model(module, prepare, is_classifier=getattr(module, "num_classes", 0) > 0)
