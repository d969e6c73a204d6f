"""Models of timm and torchvision."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from etdrift.errors import UserError
from etdrift.sources import stock
from etdrift.sources.hub_failures import hub_failures
from etdrift.support.suggestions import suggestion_sentence
from etdrift.worker.models.definition import Definition, Preprocessor
from etdrift.worker.models.model import Model, Sample
from etdrift.worker.models.packages import require


def load_timm(name: str, options: dict[str, Any]) -> Definition:
    origin = f"timm:{name}"
    timm = require("timm", origin)
    size = stock.positive(options, "image_size", origin)
    is_registered = ":" not in name  # not hf-hub: or local-dir:
    if is_registered and name not in (known := {*timm.list_models(), *timm.list_pretrained()}):
        raise UserError(f"timm has no model `{name}`.{suggestion_sentence(name, known)}")
    options = {"pretrained": True, "exportable": True, **options}
    if size and is_registered and timm.get_pretrained_cfg(name).fixed_input_size:
        options.setdefault("img_size", size)
    with hub_failures(origin):
        module = timm.create_model(name, **options)
    config = timm.data.resolve_model_data_config(module)
    if size := size or options.get("img_size"):
        config["input_size"] = (config["input_size"][0], *timm.layers.to_2tuple(size))
    transform = timm.data.create_transform(**config)
    is_grey = options.get("in_chans", config["input_size"][0]) == 1

    def prepare(image: Any) -> Any:
        pixels = transform(image)
        return pixels.mean(0, keepdim=True) if is_grey else pixels

    return _definition(module, prepare, is_classifier=getattr(module, "num_classes", 0) > 0)


def load_torchvision(name: str, options: dict[str, Any]) -> Definition:
    origin = f"torchvision:{name}"
    models = require("torchvision.models", origin)
    size = stock.positive(options, "image_size", origin)
    if name not in models.list_models():
        raise UserError(
            f"torchvision has no model `{name}`.{suggestion_sentence(name, models.list_models())}"
        )
    is_classifier = name in models.list_models(models)
    if not is_classifier and name not in models.list_models(models.segmentation):
        raise UserError(f"{origin} takes more than one batch of images. Load it in a factory of your own.")
    published = models.get_model_weights(name).__members__
    choice = options.pop("weights", "DEFAULT")
    if choice is not None and choice not in published:
        raise UserError(f"{origin} has no weights `{choice}`.{suggestion_sentence(str(choice), published)}")
    if choice is None and "weights_backbone" in inspect.signature(models.get_model_builder(name)).parameters:
        options.setdefault("weights_backbone", None)
    with hub_failures(origin):
        module = models.get_model(name, weights=published.get(choice), **{"progress": False, **options})
    preset = published[choice or "DEFAULT"].transforms
    if not is_classifier:
        # Its preset keeps each image's proportions, and an exported graph takes one shape.
        side = size or preset.keywords["resize_size"]
        normalize = preset(resize_size=None)
        return _definition(module, lambda image: normalize(image.resize((side, side))), is_classifier=False)
    transform = preset()
    if size:
        margin = transform.resize_size[0] / transform.crop_size[0]
        transform = preset(crop_size=size, resize_size=round(size * margin))
    return _definition(module, transform, is_classifier=True)


def _definition(
    module: torch.nn.Module, transform: Callable[[Any], Any], *, is_classifier: bool
) -> Definition:
    def prepare(image: Any) -> Sample:
        return Sample((transform(image)[None].contiguous(),))

    method = stock.method(prepare, stock.images())
    model = Model(module.eval(), (method,), scores_output=0 if is_classifier else None)
    return Definition(model, preprocessor=Preprocessor(image=prepare))
