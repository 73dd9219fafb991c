"""Six public streams with chosen columns, for the linear rules and their options."""

from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "streams"


class Stream(NamedTuple):
    target: str
    classifies: bool
    numeric: list[str]
    categorical: list[str]


STREAMS = {
    "trump_approval": Stream(
        "five_thirty_eight",
        False,
        ["ordinal_date", "gallup", "ipsos", "morning_consult", "rasmussen", "you_gov"],
        [],
    ),
    "bike_hourly": Stream(
        "cnt",
        False,
        ["yr", "holiday", "workingday", "temp", "atemp", "hum", "windspeed"],
        ["season", "hr", "weekday", "weathersit"],
    ),
    "metro_traffic": Stream(
        "traffic_volume",
        False,
        ["temp", "rain_1h", "snow_1h", "clouds_all"],
        ["weather_main", "hour", "weekday"],
    ),
    "occupancy": Stream(
        "Occupancy", True, ["Temperature", "Humidity", "Light", "CO2", "HumidityRatio"], []
    ),
    "noaa_weather": Stream("target", True, [f"feat_{k}" for k in range(1, 9)], []),
    "phishing": Stream(
        "is_phishing",
        True,
        [
            *("empty_server_form_handler", "popup_window", "https", "request_from_other_domain"),
            *("anchor_from_other_domain", "is_popular", "long_url", "age_of_domain", "ip_in_url"),
        ],
        [],
    ),
}
