"""Every column has a role, and the other columns stay row for row with the readings."""

import numpy as np
import pandas as pd
import pytest

import posenc

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "shop": np.repeat(["a", "b"], 30),
        "date": np.tile(pd.date_range("2024-01-01", periods=30), 2),
        "sold": RNG.permutation(60) + 0.5,
        "price": RNG.uniform(1, 9, 60).round(2),
        "offer": RNG.choice([True, False], 60),
        "sky": RNG.choice(["sun", "rain", "fog"], 60),
    }
)
KEPT = ["price", "offer", "sky"]


def assert_aligned(data, table, others=KEPT):
    """`sold` differs in every row, so it tells which row of `table` each one is."""
    assert sorted(data.others) == sorted(others)
    expected = table.set_index("sold").loc[data.values[:, 0]]
    for name in others:
        assert list(data.others[name]) == expected[name].tolist()


@pytest.mark.parametrize("save_as", [lambda f: f.to_csv(index=False), pd.DataFrame.to_parquet])
def test_shuffled_rows(read, save_as):
    data = read(save_as(SALES.sample(frac=1, random_state=0, ignore_index=True)), target="sold")
    assert data.roles == {"shop": "id", "date": "time", "sold": "target"} | dict.fromkeys(
        KEPT, "other"
    )
    assert [data.others[name].dtype.name for name in KEPT] == ["float64", "boolean", "category"]
    assert data.survey.columns["price"].role == "unused"
    assert list(data.to_frame()) == ["shop", "date", "sold"]
    assert_aligned(data, SALES)


def test_rows_with_no_time_are_left_out_of_every_column():
    data = posenc.read(SALES.assign(date=SALES.date.where(SALES.index != 7)), target="sold")
    assert len(data.values) == 59
    assert_aligned(data, SALES)


def test_narrowing_makes_other_columns_of_the_targets_that_it_drops():
    whole = posenc.read(SALES)
    data = posenc.read(whole, target="sold")
    assert data.roles == posenc.read(SALES, target="sold").roles
    assert (whole.roles["price"], list(whole.others)) == ("target", ["offer", "sky"])
    assert_aligned(data, SALES)


@pytest.mark.parametrize(
    ("how", "price", "offer", "sky"),
    [
        ("mean", 3, True, "fog"),
        ("sum", 9, True, "fog"),
        ("first", 2, True, "fog"),
        ("last", 3, False, "sun"),
    ],
)
def test_repeated_times(read, how, price, offer, sky):
    rows = "3,7,NA,NA,\n2,1,2,TRUE,\n2,2,4,false,fog\n2,3,3,,sun\n1,9,5,False,NA\n"
    text = "t,x,price,offer,sky\n" + rows
    others = read(text, time="t", target="x", id="none", repeats=how).others
    np.testing.assert_array_equal(others["price"], [5, price, np.nan])
    assert others["offer"].tolist() == [False, offer, pd.NA]
    assert others["sky"].tolist() == ["NA", sky, np.nan]


def test_time_across_the_header(read):
    data = read(
        "Country,Code,Lat,2022,2021,2020,2019\nChad,TD,15.5,1,2,4,8\nPeru,PE,-9.2,,3,9,27\n"
    )
    assert data.values[:, 0].tolist() == [8, 4, 2, 1, 27, 9, 3]
    assert data.others["Lat"].tolist() == [15.5] * 4 + [-9.2] * 3
    assert data.others["Code"].tolist() == ["TD"] * 4 + ["PE"] * 3
    assert (data.columns, data.roles["Lat"]) == (("value",), "other")


def test_cases_in_a_long_table():
    table = SALES.assign(label=np.repeat(["up", "down"], 30)).iloc[::-1]
    cases = posenc.read(table, id="shop", label="label", target="sold")
    assert [cases.roles[name] for name in ("shop", "label", "date")] == ["id", "label", "time"]
    assert_aligned(cases, SALES)


def test_one_case_to_a_row(read):
    text = "id,site,s1,s2,s3,label\nu,north,1.5,2,3,up\nv,south,4,5.5,,down\n"
    cases = read(text, task="classify", layout="across")
    assert cases.roles == {"id": "id", "site": "other", "label": "label", "channel 1": "target"}
    assert cases.others["site"].tolist() == ["north"] * 3 + ["south"] * 2


def test_channels_that_were_not_asked_for(read):
    data = read("@data\n1,2:3,4\n5,6:7,8\n", "a.ts", target="channel 2", task="forecast")
    assert data.roles == {"case": "id", "channel 1": "other", "channel 2": "target"}
    assert data.others["channel 1"].tolist() == [1, 2, 5, 6]


def test_free_text_and_columns_with_times_of_their_own_are_not_kept(read):
    remarks = [f"remark {n}" for n in range(10_001)]
    data = posenc.read({"x": RNG.normal(size=10_001), "remark": remarks})
    assert (data.roles["remark"], data.others) == ("other", {})
    data = read("Date,Gold,Date,Oil\n2024-01-01,1,2024-02-01,5\n2024-01-02,2,2024-02-02,7\n")
    assert (data.roles["Oil"], data.others) == ("other", {})
