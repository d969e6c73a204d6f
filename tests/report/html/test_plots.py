import io

from PIL import Image, ImageColor

from etdrift.case import CaseKey
from etdrift.report.html.charts import Palette
from etdrift.report.html.plots import layer_plot_png


def plot(stories, model):
    png = layer_plot_png(stories.store, stories.last.run_id, CaseKey(model, "xnnpack-int8", "current"))
    return png and Image.open(io.BytesIO(png)).convert("RGB")


def has_red(image):
    return ImageColor.getrgb(Palette().bad) in {colour for _, colour in image.getcolors(2**24)}


def test_only_a_failing_layer_is_red_and_steps_have_their_own_panel(stories):
    steady, broken, coarse = (plot(stories, model) for model in ("steady", "broken", "coarse"))
    assert [has_red(image) for image in (steady, broken, coarse)] == [False, True, True]
    assert coarse.height > 1.5 * broken.height


def test_no_layers_give_no_plot(stories):
    assert plot(stories, "offline") is plot(stories, "absent") is None
