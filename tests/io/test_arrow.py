"""Arrow's decimals and time zones, against Python's own."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from widrow.io.arrow import from_arrow, on_local_clock


def test_a_decimal_is_the_float_of_its_text():
    cents = [Decimal(k).scaleb(-2) for k in range(5000)]
    assert from_arrow(pa.array(cents, pa.decimal128(6, 2))).tolist() == list(map(float, cents))


def test_long_decimal_ids_stay_apart():
    ids = [10**18 + 1, 10**18 + 2, None, 0]
    column = from_arrow(pa.array(ids, pa.decimal128(19, 0)))
    assert [column.values[code] for code in column.codes] == ids


@pytest.mark.parametrize("zone", ["+05:30", "America/New_York", "Australia/Lord_Howe"])
def test_local_times_are_those_of_zoneinfo(zone):
    clock = timezone(timedelta(hours=5.5)) if zone[0] == "+" else ZoneInfo(zone)
    moments = np.arange("2040-01", "2041-01", np.timedelta64(97, "m"), "M8[s]")
    expected = [m.replace(tzinfo=UTC).astimezone(clock) for m in moments.astype(datetime)]
    got = on_local_clock(np.append(moments, np.datetime64("NaT", "s")), zone).tolist()
    assert got == [*(moment.replace(tzinfo=None) for moment in expected), None]
