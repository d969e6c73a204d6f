"""Pretrained models of timm."""

from etdrift.registry.sources import SourceSpec

SPEC = SourceSpec(name="timm", implementation="etdrift.sources.timm.loading:load", hub_package="timm")
