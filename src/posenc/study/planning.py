"""From a dataset to the plan of its comparison. Planning needs no torch."""

from posenc.core.errors import InputError
from posenc.data.datasets import Cases, Dataset, SeriesSet
from posenc.study.classify.plan import ClassifyPlan, plan_classify
from posenc.study.forecast.plan import ForecastPlan, plan_forecast
from posenc.study.options import Options
from posenc.study.text.plan import TextPlan, plan_text

Plan = ForecastPlan | ClassifyPlan | TextPlan


def make_plan(data: Dataset, options: Options, test: Dataset | None = None) -> Plan:
    if isinstance(data, Cases) and (test is None or isinstance(test, Cases)):
        return plan_classify(data, test, options)
    if test is not None:
        raise InputError(
            "--test takes labelled cases, for classification. A series or a text is tested on "
            "its own last part: set its size with --split."
        )
    assert not isinstance(data, Cases)
    return plan_forecast(data, options) if isinstance(data, SeriesSet) else plan_text(data, options)


def preview(data: Dataset, test: Dataset | None = None) -> dict[str, object]:
    """The settings that a comparison would choose."""
    return make_plan(data, Options(), test).settings()
