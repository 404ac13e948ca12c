import numpy as np
import pandas as pd
import pytest

from posenc.data.seasons import find_seasons, variogram
from posenc.data.steps import find_step

STEPS = {
    "100ms": "0.1 seconds",
    "15min": "15 minutes",
    "h": "1 hour",
    "D": "1 day",
    "B": "1 business day",
    "W": "1 week",
    "28D": "4 weeks",
    "30D": "30 days",
    "MS": "1 month",
    "ME": "1 month",
    "QS": "3 months",
    "YE": "12 months",
}


@pytest.mark.parametrize("freq", STEPS)
def test_steps_agree_with_pandas(freq):
    times = pd.date_range("1899-01-05", periods=40, freq=freq, unit="us").to_numpy()
    known = np.delete(times[:30], [7, 8, 20])
    step = find_step(known, np.array([0, len(known)]))
    assert str(step) == STEPS[freq]
    np.testing.assert_allclose(step.count(times, times[0]), np.arange(40))
    np.testing.assert_array_equal(step.after(known[-1], np.arange(1, 11)), times[30:])


def test_the_jump_between_series_is_no_step():
    assert find_step(np.array([0, 2, 100, 102, 200, 300]), np.array([0, 2, 4, 5, 6])).size == 2


def test_weekdays_alone_are_not_business_days():
    days = np.concatenate([pd.date_range("2024-01-01", periods=4).to_numpy()] * 3)
    assert str(find_step(days, np.array([0, 4, 8, 12]))) == "1 day"


def test_the_variogram_is_the_mean_squared_change():
    rng = np.random.default_rng(0)
    x = rng.normal(size=90).cumsum()
    x[rng.choice(90, 15)] = np.nan
    rows = np.flatnonzero(~np.isnan(x))
    flat = x - np.polyval(np.polyfit(rows, x[rows], 1), np.arange(90))
    direct = [np.nanmean((flat[lag:] - flat[:-lag]) ** 2) for lag in range(1, 31)]
    np.testing.assert_allclose(variogram(x)[1:], direct / np.nanvar(flat))


@pytest.mark.parametrize(
    ("periods", "cycles", "expected"),
    [((24,), (24, 168), (24,)), ((24, 168), (24, 168), (24, 168)), ((37,), (), (37,))],
)
def test_seasons_are_found_under_noise_and_trend(periods, cycles, expected):
    t = np.arange(3000)
    x = sum(np.sin(2 * np.pi * t / period) for period in periods) + t / 500
    assert find_seasons([x + np.random.default_rng(0).normal(0, 0.2, 3000)], cycles) == expected


def test_noise_walks_and_lines_have_no_season():
    noise = np.random.default_rng(0).normal(size=3000)
    for x in (noise, noise.cumsum(), np.arange(3000.0), np.ones(3000)):
        assert find_seasons([x], (24, 168)) == ()
