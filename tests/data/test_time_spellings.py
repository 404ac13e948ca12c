"""The times of one known series read back exactly, however they are spelt."""

import pandas as pd
import pytest

from tests.data.exports import Export, check

TIMES = {
    name: Export(f"{column},value", f'"{spelling}",{{v}}', freq=freq, start=start)
    for name, (column, spelling, freq, start) in {
        "day first": ("date", "{t:%d/%m/%Y}", "D", "2023-12-20"),
        "month first": ("date", "{t.month}/{t.day}/{t.year}", "D", "2023-12-20"),
        "monthly, day first": ("date", "{t:%d/%m/%Y}", "MS", "2020-01-01"),
        "monthly, month first": ("date", "{t:%m/%d/%Y}", "MS", "2020-01-01"),
        "two days of hours": ("date", "{t:%d/%m/%Y %H:%M}", "h", "2020-07-01"),
        "two-digit years": ("date", "{t:%d-%b-%y}", "D", "1999-12-20"),
        "two-digit years, first": ("date", "{t:%y-%m-%d}", "D", "2023-12-20"),
        "two-digit years of the fifties": ("Month", "{t:%b-%y}", "MS", "1949-01-01"),
        "two-digit years from 2001": ("Month", "{t:%b-%y}", "MS", "2001-01-01"),
        "long": ("when", "{t:%A, %B %d, %Y}", "D", "2023-12-20"),
        "SAS": ("date", "{t:%d%^b%Y:%T}", "h", "2023-12-20"),
        "mail": ("sent", "{t:%a, %d %b %Y %T} +0000", "h", "2023-12-20"),
        "ctime": ("at", "{t:%a %b %e %T %Y}", "h", "2023-12-20"),
        "JavaScript": ("at", "{t:%a %b %d %Y %T} GMT+0000 (UTC)", "h", "2023-12-20"),
        "hours with am and pm": ("at", "{t:%b %d, %Y %I %p}", "h", "2023-12-20"),
        "ISO hours": ("period", "{t:%FT%H}", "h", "2023-12-20"),
        "ISO basic": ("at", "{t:%Y%m%dT%H%M%SZ}", "h", "2023-12-20"),
        "milliseconds": ("at", "{t:%d.%m.%Y %T,%f}", "250ms", "2023-12-20"),
        "DDMMYYYY": ("date", "{t:%d%m%Y}", "D", "2023-12-20"),
        "YYMMDD": ("date", "{t:%y%m%d}", "D", "2023-12-20"),
        "spans": ("Week", "{t:%F} - {later:%F}", "W", "2023-12-20"),
        "named zone": ("at", "{t:%F %T} Europe/Berlin", "h", "2023-12-20"),
        "Japanese": (
            "日時",
            "{t.year}年{t.month}月{t.day}日 {t.hour}時{t:%M}分",
            "h",
            "2023-12-20",
        ),
        "ISO weeks": ("week", "{t:%G-W%V}", "W-MON", "2020-10-01"),
        "year and month": ("Month", "{t:%Y-%m}", "MS", "1749-01-01"),
        "month and year": ("Monat", "{t:%m.%Y}", "MS", "2020-01-01"),
        "2020M01": ("period", "{t:%YM%m}", "MS", "2020-01-01"),
        "Q1 2020": ("quarter", "Q{t.quarter} {t.year}", "QS", "1890-01-01"),
        "2020Q1": ("quarter", "{t.year}Q{t.quarter}", "QS", "1990-01-01"),
        "month ends": ("date", "{t:%F}", "ME", "2020-01-01"),
        "before 1677": ("date", "{t:%d.%m.%Y}", "D", "1659-01-01"),
        "years": ("Year", "{t.year}", "YS", "1700-01-01"),
        "fiscal years": ("Year", "{t.year}-{later:%y}", "YS", "1985-01-01"),
        "YYYYMM": ("Date", "{t:%Y%m}", "MS", "1926-07-01"),
        "YYYYMMDDHHMM": ("TIMESTAMP_START", "{t:%Y%m%d%H%M}", "30min", "2023-12-20"),
        "Unix": ("ts", "{unix}", "h", "2023-12-20"),
        "Unix, unnamed": ("x", "{unix}", "h", "2023-12-20"),
        "Unix before 1970": ("timestamp", "{unix}", "D", "1969-12-20"),
        "Unix milliseconds": ("open_time", "{unix}000", "min", "2023-12-20"),
        "Unix nanoseconds": ("time", "{unix}000000000", "s", "2023-12-20"),
    }.items()
}
SERIAL = pd.Timestamp("1899-12-30")
TIMES |= {
    "Excel days": Export("Date,value", lambda t, v, **_: f"{(t - SERIAL).days},{v}"),
    "Excel hours": Export(
        "time,value", lambda t, v, **_: f"{(t - SERIAL) / pd.Timedelta('1D'):.5f},{v}", freq="h"
    ),
    "decimal years": Export(
        "time,value", lambda t, v, **_: f"{t.year + (t.month - 1) / 12:.4f},{v}", freq="MS"
    ),
    "24:00": Export(
        "time,value",
        lambda t, v, **_: (
            f"{t:%F %H:%M},{v}" if t.hour else f"{t - pd.Timedelta('1D'):%F} 24:00,{v}"
        ),
        freq="h",
    ),
    "midnight left out": Export(
        "time,value", lambda t, v, **_: f"{t:%d.%m.%y %H:%M},{v}".replace(" 00:00", ""), freq="h"
    ),
    "date written once a day": Export(
        "date,time,value", lambda t, v, **_: f"{'' if t.hour else t.date()},{t:%H:%M},{v}", freq="h"
    ),
    "hours as 06 - 07": Export("Date,Hour,value", "{t:%F},{t:%H} - {later:%H},{v}", freq="h"),
    "formulas that keep text": Export("date,value", '="{t:%F}",="{v}"'),
    "clock as 1830": Export("date,time,value", "{t:%F},{t:%H%M},{v}", freq="30min"),
    "clock as 18.30": Export("date;time;value", "{t:%F};{t:%H.%M};{v}", freq="15min"),
    "year and quarter": Export("Year,Quarter,value", "{t.year},Q{t.quarter},{v}", freq="QS"),
    "year and week": Export("YEAR,WEEK,value", "{t:%G,%V},{v}", freq="W-MON"),
    "month before year": Export("value,day,month,year", "{v},{t.day},{t:%b},{t.year}"),
    "export date beside the date": Export("exported,day,value", "2024-05-01,{t:%F},{v}"),
    "half converted by a spreadsheet": Export(
        "date,value", lambda t, v, **_: f"{t:%d/%m/%Y},{v}" if t.day > 12 else f"{t:%Y-%d-%m},{v}"
    ),
}


@pytest.mark.parametrize("export", TIMES.values(), ids=TIMES)
def test_spelling_reads_as_the_clean_times(export, read):
    check(export, read)
