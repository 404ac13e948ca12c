import numpy as np
import pytest

from posenc.tasks.forecast.intervals import Misses, roll


def misses(start, sizes, horizon=5):
    count, made = len(sizes), start + np.arange(len(sizes))
    errors = np.random.default_rng(start).normal(size=(count, horizon)) * sizes[:, None]
    return Misses(errors, np.ones((count, 1)), np.zeros(count, int), made, made + horizon)


def reach(intervals):
    return intervals.reach(np.ones((1, 1)), np.zeros(1, int), 0.9).mean()


def test_intervals_follow_errors_that_grow():
    periods = roll(misses(0, np.ones(500)), misses(505, np.full(1000, 3.0)), 1)
    assert reach(periods[0][1]) == pytest.approx(1.645, rel=0.05)
    assert reach(periods[-1][1]) == pytest.approx(3 * 1.645, rel=0.05)


def test_no_error_is_used_before_it_has_come_in():
    validation, test = misses(0, np.ones(50)), misses(55, np.ones(160))
    for number, (moment, intervals) in enumerate(roll(validation, test, 1)):
        spoilt = test._replace(errors=np.where(test.due[:, None] > moment, 1e6, test.errors))
        assert roll(validation, spoilt, 1)[number][1] == intervals
