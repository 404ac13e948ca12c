"""Weka's ARFF, in which the UEA and UCR archives also come."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.lib.recfunctions import structured_to_unstructured
from scipy.io import arff

from posenc.core.errors import InputError
from posenc.core.notes import Noted
from posenc.data.cells import Table
from posenc.data.files.frames import Labelled, table_of
from posenc.data.files.inputs import InputFile
from posenc.data.options import Options

ARFF_TAGS = r"(?im)^@(relation|attribute)\s"


def read_arff(file: InputFile, options: Options) -> Noted[Table | Labelled]:
    options.refuse_rows(file.name)
    try:
        with file.text() as text:
            rows, about = arff.loadarff(text)
    except InputError:
        raise
    except (OSError, ValueError, IndexError, StopIteration, NotImplementedError) as error:
        raise InputError(
            f"{file.name} cannot be read as ARFF ({str(error)[:200] or 'it ends early'}). Download "
            "it again, or use a .ts or CSV file."
        ) from None
    if not len(rows):
        raise InputError(f"{file.name} has no rows after @data. Download it again.")
    columns = {
        name: np.char.replace(rows[name].astype(str), "?", "") if kind == "nominal" else rows[name]
        for name, kind in zip(about.names(), about.types(), strict=True)
    }
    last, kinds = about.names()[-1], about.types()
    if kinds[0] == "relational":  # a row of it for each channel
        cases = [structured_to_unstructured(case) for case in rows[about.names()[0]]]
        return Labelled(cases, columns[last] if len(kinds) > 1 else None, layout="across"), ()
    labelled = "date" not in kinds and (kinds[-1] == "nominal" or options.task == "regress")
    table = table_of(pd.DataFrame({last: columns[last]} | columns if labelled else columns))
    return replace(table, name=file.name, ucr=labelled), ()
