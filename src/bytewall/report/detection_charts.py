"""Charts of what one or several models detect."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bytewall.report.axes import panels, rate_axis
from bytewall.report.page import Chart
from bytewall.report.robustness_charts import Evaluations

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def detection_charts(results: Evaluations) -> list[Chart]:
    if not all(result.benign_scores and result.malicious_scores for result in results.values()):
        return []
    caption = "Detection on the test files. A dot marks the model's threshold."
    return [Chart("roc", caption, partial(_draw_roc, results))]


def _draw_roc(results: Evaluations, figure: "Figure") -> None:
    from sklearn.metrics import roc_curve

    (axes,) = panels(figure, 1)
    # A log axis has no zero, so "no false positive" is drawn at half of one.
    none = 0.5 / max(len(result.benign_scores) for result in results.values())
    for name, result in results.items():
        malicious = np.repeat([False, True], [len(result.benign_scores), len(result.malicious_scores)])
        fpr, tpr, _ = roc_curve(malicious, result.benign_scores + result.malicious_scores)
        (line,) = axes.plot(np.maximum(fpr[1:], none), tpr[1:], drawstyle="steps-post", label=name)
        axes.plot(max(result.fpr, none), result.tpr, "o", color=line.get_color(), clip_on=False)
    axes.set(xscale="log", xlim=(none, 1), xlabel="false-positive rate")
    marks = np.outer([1, 0.5, 0.2] if none > 1e-3 else [1], 10.0 ** -np.arange(8))
    ticks = marks[marks > 1.8 * none]
    axes.set_xticks([none, *ticks], ["0", *(f"{100 * tick:g}%" for tick in ticks)])
    axes.minorticks_off()
    rate_axis(axes, "true-positive rate")
    axes.legend(loc="lower right")
