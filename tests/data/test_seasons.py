import numpy as np
import pytest

from posenc.data.seasons import find_seasons

CALENDARS = [(4,), (12,), (7, 365), (24, 168, 8766)]


def test_a_growing_season_on_a_curved_trend_is_found():
    rng, months = np.random.default_rng(0), np.arange(300)
    level = np.exp(months / 100 + rng.normal(0, 0.03, 300).cumsum())
    assert find_seasons([level * (1 + 0.08 * (months % 12 == 11))], [12]) == (12,)


def test_a_panel_shows_a_season_that_no_series_shows_alone():
    rng = np.random.default_rng(0)
    panel = [rng.normal(size=56) + np.tile(rng.normal(0, 0.4, 4), 14) for _ in range(32)]
    assert find_seasons(panel, [4]) == (4,)
    assert np.mean([find_seasons([one], [4]) == (4,) for one in panel]) < 0.5


def test_a_weak_week_in_counts_that_are_mostly_zero_is_found():
    rng, rate = np.random.default_rng(0), np.tile([0.3] * 5 + [0.6] * 2, 200)
    assert find_seasons([rng.poisson(rate).astype(float) for _ in range(8)], [7, 365]) == (7,)


@pytest.mark.parametrize("walks", [False, True], ids=["noise", "walk"])
@pytest.mark.parametrize(("series", "shared"), [(1, 0), (16, 0), (16, 10)])
def test_noise_and_random_walks_have_none(walks, series, shared):
    rng = np.random.default_rng(0)
    for cycles in CALENDARS * 10:
        panel = rng.normal(size=(series, 2000)) + shared * rng.normal(size=2000)
        assert find_seasons(panel.cumsum(axis=1) if walks else panel, cycles) == ()


def test_a_rough_period_is_rounded_and_a_sharp_one_is_kept():
    rng, steps = np.random.default_rng(0), np.arange(3000)
    rough = np.sin(2 * np.pi * steps / 127) + rng.normal(0, 0.4, 3000)
    assert find_seasons([rough], []) == (126,)
    assert find_seasons([rng.normal(size=127)[steps % 127]], []) == (127,)


@pytest.mark.parametrize(("year", "rows"), [(12, 33), (52, 145), (365, 1022)])
def test_just_under_three_years_give_the_year_and_not_the_longest_lag(year, rows):
    values = np.sin(2 * np.pi * np.arange(rows) / year)
    assert find_seasons([values + np.random.default_rng(0).normal(0, 0.05, rows)], [year]) == (
        year,
    )
