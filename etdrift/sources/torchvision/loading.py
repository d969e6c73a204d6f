"""Loads a model of torchvision, with the preprocessing of its weights."""

import inspect
from typing import Any

from etdrift.errors import UserError
from etdrift.sources import stock
from etdrift.support.suggestions import suggestion_sentence
from etdrift.worker.models.model import Model
from etdrift.worker.models.user_code import require


def load(name: str, /, **options: Any) -> Model:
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
    with stock.hub_failures(origin):
        module = models.get_model(name, weights=published.get(choice), **{"progress": False, **options})
    preset = published[choice or "DEFAULT"].transforms
    if not is_classifier:
        # Its preset keeps each image's proportions, and an exported graph takes one shape.
        side = size or preset.keywords["resize_size"]
        normalize = preset(resize_size=None)
        return stock.image_model(module, lambda image: normalize(image.resize((side, side))))
    transform = preset()
    if size:
        margin = transform.resize_size[0] / transform.crop_size[0]
        transform = preset(crop_size=size, resize_size=round(size * margin))
    return stock.image_model(module, transform, is_classifier=True)
