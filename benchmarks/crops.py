"""A pretrained MobileNetV3-small and crops of ten photographs, for `etdrift advise`. Needs scikit-image."""

import skimage
import timm
import torch
from sklearn.datasets import load_sample_images
from torchvision.transforms import v2


def photographs() -> list[torch.Tensor]:
    """Those that scikit-learn and scikit-image ship."""
    coloured = (getattr(skimage.data, name)() for name in ("astronaut", "cat", "coffee", "rocket"))
    grey = (skimage.color.gray2rgb(getattr(skimage.data, name)()) for name in ("camera", "clock", "coins"))
    images = [*load_sample_images().images, *coloured, *grey, skimage.data.stereo_motorcycle()[0]]
    return [torch.tensor(each).permute(2, 0, 1) / 255 for each in images]


def mobilenet(inputs: int = 200, calibration: int = 32) -> dict[str, object]:
    module = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True)
    whole = photographs()
    crop = v2.Compose(
        [
            v2.RandomResizedCrop(224, scale=(0.15, 1)),
            v2.RandomHorizontalFlip(),
            v2.Normalize(module.pretrained_cfg["mean"], module.pretrained_cfg["std"]),
        ]
    )
    crops = [crop(whole[at % len(whole)])[None].contiguous() for at in range(calibration + inputs)]
    return {
        "module": module,
        "inputs": crops[calibration:],
        "calibration": crops[:calibration],
        "scores_output": 0,
    }
