"""Pretrained classifiers and segmentation models of torchvision."""

from etdrift.registry.sources import SourceSpec

SPEC = SourceSpec(
    name="torchvision", implementation="etdrift.sources.torchvision.loading:load", hub_package="torchvision"
)
