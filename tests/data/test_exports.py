"""One known series, saved in the manner of many programs and agencies, reads back exactly."""

from functools import partial

import pytest

from tests.data.exports import Export, check

FRENCH = [
    "janv.",
    "févr.",
    "mars",
    "avr.",
    "mai",
    "juin",
    "juil.",
    "août",
    "sept.",
    "oct.",
    "nov.",
    "déc.",
]
ISO = "{t:%Y-%m-%d},{v}"
TABLES = {
    "excel's sep line": Export("sep=;\ndate;value", "{t:%d.%m.%Y};{g}"),
    "pipes": Export("date|value", "{t:%F}|{v}"),
    "markdown": Export("| date | value |\n|---|---|", "| {t:%F} | {v} |", name="a.md"),
    "psql": Export(
        "    date    | value\n------------+------",
        " {t:%F} | {v}",
        bottom="(40 rows)\n",
        name="a.txt",
    ),
    "code fence": Export("```csv\ndate,value", ISO, bottom="```\n"),
    "pandas index": Export(",date,value", "{n},{t:%F},{v}"),
    "pandas time index": Export(",value", ISO),
    "pandas series": Export(",0", ISO, "0"),
    "pandas series of years": Export(",0", "{t.year},{v}", "0", "YS"),
    "R write.csv": Export('"","date","value"', '"{n}",{t:%F},{v}'),
    "R write.table": Export('"date" "value"', '"{n}" {t:%F} {v}', name="a.txt"),
    "R zoo": Export("value\tother", "{t:%F}\t{v}\t1", name="a.txt"),
    "no header": Export("", ISO, "1"),
    "no header under a title": Export("Readings of station 12", ISO, "1"),
    "commented header": Export("# made by hand\n# date value", "{t:%F} {v}", name="a.dat"),
    "aligned": Export(
        "Time                 Max temp", "{t:%F %T}  {v:9}", "Max temp", "h", name="a.txt"
    ),
    "spaces and clock": Export("time value", "{t:%F %T} {v}", freq="h", name="a.txt"),
    "spaces, date and clock": Export("date time value", "{t:%F %T} {v}", freq="h", name="a.txt"),
    "quote in the title": Export('Report on the 12" pipe, "final\n\ndate,value', ISO),
    "header on two lines": Export('date,"value\n(kWh)"', ISO, "value (kWh)"),
    "units": Export("date,value\n,widgets", ISO),
    "units in every column": Export("date,value\nyyyy-mm-dd,kWh", ISO),
    "groups over names": Export("When,Sales,\ndate,value,note", ISO + ",ok"),
    "details": Export("Station,1042\nExported,2024-03-01\nHeight,12.5\ndate,value", ISO),
    "dated title": Export("2024-03-01\nMarch 2024\ndate,value", ISO),
    "total": Export("date,value", ISO, bottom="Total,46000.5\n"),
    "unnamed total": Export("date,value", ISO, bottom=",46000.5\n"),
    "footnotes": Export("date,value", ISO, bottom='\n1) Provisional\n"Source: Office, 2024",\n'),
    "second table": Export("date,value", ISO, bottom="\ndate,other\n2023-12-20,5\n2023-12-21,6\n"),
    "blank columns": Export(",,date,,value,", ",,{t:%F},,{v},"),
    "remarks at the end of rows": Export(
        "date,value", lambda t, v, n, **_: f"{t:%F},{v}" + ",checked" * (n % 9 == 0)
    ),
    "comment rows": Export(
        "date,value", lambda t, v, n, **_: "# 2 resets\n\n" * (n == 7) + f"{t:%F},{v}"
    ),
    "joined files": Export(
        "date,value", lambda t, v, n, **_: "date,value\n" * (n == 9) + f"{t:%F},{v}"
    ),
    "utf-16 from Excel": Export(
        "Datum\tWärme", "{t:%d.%m.%Y}\t{g}", "Wärme", charset="utf-16", name="a.txt"
    ),
    "utf-16 unmarked": Export("date,value", ISO, charset="utf-16-be"),
    "cp1252": Export("Date;Débit (m³/s) €", "{t:%d/%m/%Y};{g}", "Débit (m³/s) €", charset="cp1252"),
}
NEED_THE_CHARSET = {
    "cp1251": Export(
        "Дата;Температура воздуха", "{t:%d.%m.%Y};{g}", "Температура воздуха", charset="cp1251"
    ),
    "shift-jis": Export(
        "年月日,平均気温", "{t.year}/{t.month}/{t.day},{v}", "平均気温", charset="cp932"
    ),
    "gbk": Export("日期,收盘价", "{t.year}年{t.month}月{t.day}日,{v}", "收盘价", charset="gbk"),
}
PUBLISHERS = {
    "bank, German": Export(
        "Konto:;DE02 1203\nVon:;20.12.2023\nKontostand:;1.234,56 EUR\n\n"
        "Buchungstag;Text;Saldo (EUR)",
        '{t:%d.%m.%y};"Miete; Nr. {n}";{g} €',
        "Saldo (EUR)",
        newest_first=True,
        charset="cp1252",
    ),
    "bank, Swiss": Export(
        "Datum;Saldo", lambda t, v, **_: f"{t:%d.%m.%Y};CHF {v:,.2f}".replace(",", "'"), "Saldo"
    ),
    "bank, French": Export(
        "Date;Solde",
        lambda t, g, **_: f"{t.day} {FRENCH[t.month - 1]} {t.year};{g.replace('.', chr(0x202F))}",
        "Solde",
    ),
    "Nasdaq": Export(
        "Date,Close/Last", '{t:%m/%d/%Y},"${v:,.2f}"', "Close/Last", "B", newest_first=True
    ),
    "Yahoo": Export("Price,Close,Splits\nTicker,ACME,ACME\nDate,,", "{t:%F},{v},0", "Close", "B"),
    "Yahoo, two tickers": Export(
        "Price,Close,Close,Low,Low,Open,Open\nTicker,AA,BB,AA,BB,AA,BB\nDate,,,,,,",
        "{t:%F},{v},0,0,0,0,0",
        "AA Close",
    ),
    "Yahoo with offsets": Export("Date,Close", "{t:%F} 00:00:00+01:00,{v}", "Close", "B"),
    "MetaTrader": Export("<DATE>\t<TIME>\t<CLOSE>", "{t:%Y.%m.%d}\t{t:%T}\t{v}", "<CLOSE>", "h"),
    "Stooq": Export(
        "<TICKER>,<DATE>,<TIME>,<CLOSE>", "A.US,{t:%Y%m%d},{t:%H%M%S},{v}", "<CLOSE>", "h"
    ),
    "Binance": Export("", "{unix}000,{v},{unix}999", "1", "h"),
    "Google Trends": Export(
        "Category: All categories\n\nWeek,tea: (Worldwide)", ISO, "tea: (Worldwide)", "W"
    ),
    "BLS": Export(
        "Series ID,Year,Period,Label,Value", "CU0,{t.year},M{t:%m},{t:%Y %b},{v}", "Value", "MS"
    ),
    "BLS flat file": Export(
        "series_id\tyear\tperiod\tvalue", "CU0\t{t.year}\tM{t:%m}\t{v}", freq="MS", name="a.txt"
    ),
    "ONS": Export(
        '"Title","Prices"\n"CDID","D7BT"\n"Release date","14-02-2024"\n"Important notes",',
        '"{t:%Y %^b}","{v}"',
        "Prices",
        "MS",
    ),
    "Destatis": Export(
        "Tabelle: 61111;;\nDeutschland;;\nJahr;Monat;Index",
        lambda t, g, **_: f"{t.year if t.month == 1 else ''};{t:%B};{g}".replace("March", "März"),
        "Index",
        "MS",
        bottom="______\n© Amt, 2024\n",
    ),
    "Bundesbank": Export(
        ",BBK01,BBK01_FLAGS\n,Yield,\nunit,PROZENT,\nunit multiplier,one,\n"
        "Decimals,2,\nlast update,2024-01-02 10:00:00,",
        "{t:%Y-%m},{v},",
        "BBK01",
        "MS",
    ),
    "Eurostat": Export(
        "geo,TIME_PERIOD,OBS_VALUE",
        lambda t, v, n, **_: f"DE,{t.year}-Q{t.quarter},{v}" + " p" * (n > 36),
        "OBS_VALUE",
        "QS",
    ),
    "ENTSO-E": Export(
        '"MTU (CET/CEST)","Price"',
        '"{t:%d.%m.%Y %H:%M} - {later:%d.%m.%Y %H:%M}","{v}"',
        "Price",
        "h",
    ),
    "SMARD": Export(
        "Datum;Anfang;Ende;Last [MWh]",
        "{t:%d.%m.%Y};{t:%H:%M};{later:%H:%M};{g}",
        "Last [MWh]",
        "h",
    ),
    "hour ranges": Export("Date,Hours,value", "{t:%F},{t:%H:%M}-{later:%H:%M},{v}", freq="h"),
    "settlement periods": Export(
        "SETTLEMENT_DATE,SETTLEMENT_PERIOD,ND",
        lambda t, v, **_: f"{t:%d-%^b-%Y},{t.hour * 2 + t.minute // 30 + 1},{v}",
        "ND",
        "30min",
        "2023-12-20 12:00",
    ),
    "Open-Meteo": Export(
        "latitude,longitude,elevation,timezone\n52.5,13.4,38.0,GMT\n\ntime,pressure (hPa)",
        "{t:%FT%H:%M},{v}",
        "pressure (hPa)",
        "h",
    ),
    "NASA POWER": Export(
        "-BEGIN HEADER-\nLatitude 52.5 Longitude 13.4\nMissing: -999\n-END HEADER-\nYEAR,DOY,PS",
        "{t.year},{t.day_of_year},{v}",
        "PS",
    ),
    "NDBC": Export(
        "#YY  MM DD hh mm PRES\n#yr  mo dy hr mn hPa",
        "{t:%Y %m %d %H %M} {v}",
        "PRES",
        "30min",
        name="a.txt",
    ),
    "DWD": Export(
        "STATIONS_ID;MESS_DATUM;QN_9;P;eor",
        "   44;{t:%Y%m%d%H};  3;  {v};eor",
        "P",
        "h",
        name="a.txt",
    ),
    "KNMI": Export(
        "# SOURCE: KNMI\n# STN LON LAT\n# 260 5.18 52.1\n# STN,YYYYMMDD,   HH,    P\n",
        "  260,{t:%Y%m%d},{t.hour:5},{v}",
        "P",
        "h",
        name="a.txt",
    ),
    "USGS": Export(
        "# Data\n#\nagency_cd\tsite_no\tdatetime\t1_00060\t1_00060_cd\n5s\t15s\t20d\t14n\t10s",
        "USGS\t01646500\t{t:%F}\t{v}\tA",
        "1_00060",
        name="a.txt",
    ),
    "Met Office": Export(
        "Oxford\nLocation: 450900E 207200N, Lat 51.761\n   yyyy  mm   sun\n              hours",
        lambda t, v, n, **_: (
            f"   {t.year}  {t.month:2}  {v}" + "*" * (n == 3) + "  Provisional" * (n > 36)
        ),
        "sun",
        "MS",
        name="a.txt",
    ),
    "PVGIS": Export(
        "Latitude:\t45.0\n\ntime,P", "{t:%Y%m%d:%H%M},{v}", "P", "h", bottom="\nP: power (W)\n"
    ),
    "Campbell": Export(
        '"TOA5","Site","CR1000","1234"\n"TIMESTAMP","RECORD","BP","Batt"\n"TS","RN","mbar","Volts"\n"","","Smp","Min"',
        '"{t:%F %T}",{n},{v},12',
        "BP",
        "h",
    ),
    "HOBO": Export(
        '"Plot Title: 1042"\n"#","Date Time, GMT+01:00","Lux","Stopped"',
        "{n},{t:%m/%d/%y %I:%M:%S %p},{v},",
        "Lux",
        "h",
    ),
    "factor library": Export(
        "Made from the 2024 database.\n\n,Mkt-RF",
        "{t:%Y%m},  {v}",
        "Mkt-RF",
        "MS",
        bottom="\n Annual Factors \n,Mkt-RF\n2024,  9.5\n2025,  8.5\n2026, 1.5\n",
    ),
    "EIA, with annual totals": Export(
        "MSN,YYYYMM,Value",
        lambda t, v, **_: f"CL,{t:%Y%m},{v}" + f"\nCL,{t.year}13,9000" * (t.month == 12),
        "Value",
        "MS",
    ),
    "GHCN": Export("", "US1,{t:%Y%m%d},PRCP,{v},,,N,", "3"),
    "SILSO yearly": Export("", "{t.year}.5;{v};-1.0;1", "1", "YS", "1700-01-01"),
    "FRED, all vintages": Export(
        "realtime_start,realtime_end,date,value", "{later:%F},9999-12-31,{t:%F},{v}"
    ),
    "Treasury": Export(
        "Date,1 Mo,2 Mo,1 Yr", "{t:%m/%d/%Y},{v},N/A,", "1 Mo", "B", newest_first=True
    ),
    "tables side by side": Export("Date,Gold,,Date,Oil", "{t:%F},{v},,{later:%F},{n}.5", "Gold"),
    "year, month and week": Export("year,month,week,value", "{t:%G,%m,%V},{v}", freq="W-MON"),
    "Beijing": Export(
        "No,year,month,day,hour,pm2.5", "{n},{t.year},{t.month},{t.day},{t.hour},{v}", "pm2.5", "h"
    ),
    "bike hire": Export(
        "instant,dteday,mnth,hr,weekday,cnt",
        "{n},{t:%F},{t.month},{t.hour},{t.day_of_week},{v}",
        "cnt",
        "h",
    ),
    "SILSO daily": Export(
        "",
        lambda t, v, **_: f"{t:%Y;%m;%d};{t.year + (t.day_of_year - 0.5) / 365:.3f};{v}",
        "4",
        start="1818-01-01",
    ),
}
EXPORTS = TABLES | PUBLISHERS


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_export_reads_as_the_clean_series(export, read):
    check(export, read)


@pytest.mark.parametrize("export", NEED_THE_CHARSET.values(), ids=NEED_THE_CHARSET)
def test_export_in_a_named_code_page(export, read):
    check(export, partial(read, charset=export.charset))
