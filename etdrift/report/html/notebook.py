"""A run as a notebook's output cell, where no script can be counted on."""

import base64

from etdrift.history.queries.summary import RunSummary
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.html.environment import environment
from etdrift.report.html.plots import layer_plot_png

# Each takes a second to draw, and a screen's height.
_MOST_PLOTS = 4


def notebook_html(summary: RunSummary, store: Store) -> str:
    drawn = [case for case in wording.cases_by_urgency(summary) if case.figures.layers_matched][:_MOST_PLOTS]
    pictures = {case.key: layer_plot_png(store, summary.run_id, case.key) for case in drawn}
    plots = {key: base64.b64encode(picture).decode() for key, picture in pictures.items() if picture}
    return environment().get_template("notebook.jinja").render(summary=summary, plots=plots)
