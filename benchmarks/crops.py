"""A pretrained MobileNetV3-small with crops of scikit-learn's two photographs, for `etdrift advise`."""

import timm
import torch
from sklearn.datasets import load_sample_images
from torchvision.transforms import v2


def mobilenet(inputs: int = 200, calibration: int = 32) -> dict[str, object]:
    module = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True)
    photographs = [torch.tensor(each).permute(2, 0, 1) / 255 for each in load_sample_images().images]
    crop = v2.Compose(
        [
            v2.RandomResizedCrop(224, scale=(0.15, 1)),
            v2.RandomHorizontalFlip(),
            v2.Normalize(module.pretrained_cfg["mean"], module.pretrained_cfg["std"]),
        ]
    )
    crops = [crop(photographs[at % 2])[None].contiguous() for at in range(calibration + inputs)]
    return {
        "module": module,
        "inputs": crops[calibration:],
        "calibration": crops[:calibration],
        "scores_output": 0,
    }
