"""Data that invites a plausible wrong reading."""

import numpy as np
import pandas as pd

import posenc
from posenc.data.seasons import find_seasons


def test_year_and_week_in_one_number():
    mondays = pd.date_range("2020-01-06", periods=120, freq="W-MON")
    frame = pd.DataFrame({"week": mondays.strftime("%G%V").astype(int), "v": np.arange(120) ** 0.5})
    assert (posenc.read(frame).times == mondays).all()


def test_a_loggers_hour_and_minute_is_a_clock_and_not_48_series():
    times = pd.date_range("2021-03-11", periods=200, freq="30min")
    parts = {
        "Year": times.year,
        "Day": times.day_of_year,
        "Hour_Minute": 100 * times.hour + times.minute,
    }
    assert (posenc.read(pd.DataFrame(parts | {"v": np.arange(200) ** 0.5})).times == times).all()


def test_999_beside_a_full_compass_is_missing():
    degrees = np.random.default_rng(0).integers(0, 360, 200)
    degrees[::15] = 999
    frame = pd.DataFrame({"time": pd.date_range("2021", periods=200, freq="h"), "wind": degrees})
    assert np.isnan(posenc.read(frame).values[:, 0]).tolist() == (degrees == 999).tolist()


def test_a_euro_sign_in_every_row_does_not_make_german_russian(tmp_path):
    rows = [
        f"{day:%d.%m.%Y};1.{n:03},72 €" for n, day in enumerate(pd.date_range("2021", periods=99))
    ]
    (path := tmp_path / "konto.csv").write_bytes(
        "\n".join(["Datum;Umsätze", *rows]).encode("cp1252")
    )
    assert posenc.read(path).columns == ("Umsätze",)


def test_a_random_walk_seldom_has_a_season_and_a_short_wave_does():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(100, 3500)).cumsum(axis=1)
    assert sum(bool(find_seasons([walk], (24, 168, 8766))) for walk in walks) <= 5
    wave = np.sin(2 * np.pi * np.arange(200) / 37) + rng.normal(0, 0.1, 200)
    assert find_seasons([wave], ()) == (37,)
