"""What each publisher's files look like.

Headings are matched as `measures.fold` leaves them, by regular expressions. A role lists the
headings that may play it, best first, with spaces between; "&" joins several that do so together.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

from p2pgrid.model.sums import DAY_S, HOUR_S


@dataclass(frozen=True)
class Layout:
    name: str
    # The headings that give it away.
    signs: str = ""
    roles: dict[str, str] = field(default_factory=dict)
    # The name that an R table must have.
    title: str = ""
    # In a plain table, every column is kept under the name that it has.
    is_plain: bool = False
    # The zone of times that name none, where the publisher states or is known to use one.
    zone: str | None = None
    stamps: Literal["start", "end"] = "start"
    date_order: Literal["day", "month"] | None = None
    period_s: int | None = None
    # Its first group is the station, in the file's name.
    file_name: str = r"((?!NO[2X]?_|[SC]O2?_|PM\d)[A-Z]{2,4}\d{0,2})_(19|20)\d\d"
    # Heading, name and unit. The first heading found takes the name.
    measures: tuple[tuple[str, str, str], ...] = ()
    # The quantities that a long table gives by a code.
    codes: dict[str, str] = field(default_factory=dict)
    # Columns of a wide table that are left out.
    bookkeeping: str = ""
    missing: tuple[float, ...] = ()
    # Cells of the status and validity columns.
    ratified: str = "r|v|ratified|verified"
    provisional: str = r"p\*?|n|s|provisional"
    invalid: str = "s|suspect|invalid|false"
    # What a user should know of the way it is read.
    caveat: str = ""


_UTC = "(utc|gmt)?"
_PLACE = {
    "station": "station (station|site)(code|id) airqualitystationeoicode site (station|site)name "
    "location(id|name)? (sensor|device|countpoint)id area(code|name)",
    "lat": "lat (site|station)?latitude(deg(rees)?)?",
    "lon": "lon long|lng|(site|station)?longitude(deg(rees)?)?",
    "site_type": "(site|(airquality)?station|location|environment)type environment locationsetting",
    "region": "region(name)? zone",
}
USUAL_ROLES = _PLACE | {
    "time": f"date{_UTC}&time{_UTC} time{_UTC} {_UTC}(datetime|timestamp){_UTC} "
    "(start)?date&starttime (end)?date&endtime "
    f"date{_UTC}&hour&minute (count)?date{_UTC}&hour (count|report)?date{_UTC} "
    "year&month&day&hour&minute year&month&day&hour year&month&day year&month "
    "(date|time|datetime|timestamp)(lt|local) (start|from)datetime day|month|week"
}
LONG_ROLES = {
    "quantity": "parameter(name)? pollutant species(code)? variable quantity",
    "value": "value concentration measurement",
    "unit": "units? units?ofmeasure(ment)? uom",
    "status": "status",
    "validity": "validity",
}
_AQS = {
    "station": "statecode&countycode&sitenum(ber)?",
    "quantity": "parameter(name)?",
    "unit": "unitsofmeasure",
    "instrument": "poc",
}
_EEA = Layout(
    "EEA download",
    ratified="1",
    provisional="[23]",
    invalid=r"-\d+|0",
    codes={"1": "so2", "5": "pm10", "7": "o3", "8": "no2", "9": "nox", "10": "co", "20": "benzene"}
    | {"35": "nh3", "38": "no", "6001": "pm25"},
)
_EEA_CHECKS = {"status": "verification", "validity": "validity"}
_UK_AIR = Layout("UK-AIR", zone="UTC", stamps="end", date_order="day")

AIRBASE = replace(
    _EEA,
    name="AirBase file",
    period_s=HOUR_S,
    file_name=r"([A-Z]{2}[A-Z0-9]{5})(?:(\d{5})\d{5}h|_)",
)
TIDY = Layout("tidy table", is_plain=True)
STATION_LIST = Layout(
    "station list",
    roles=_PLACE
    | {
        "station": f"{_AQS['station']} {_PLACE['station']} id name".replace(" site ", " code site ")
    },
)
PUBLISHERS = (
    Layout(
        "LAQN download",
        "species&readingdatetime&value",
        LONG_ROLES | {"time": "readingdatetime", "status": "provisionalorratified"},
        codes={"fine": "pm25", "bp": "pressure"},
        zone="UTC",
        date_order="day",
    ),
    Layout("LAQN API table", "measurementdategmt", LONG_ROLES | {"time": "measurementdategmt"}),
    Layout(
        "OpenAQ export",
        "location(id)?&parameter&value&(datetime|date)?utc|sensors?id",
        LONG_ROLES
        | {
            "time": "(datetime|date)?utc datetime",
            "station": "location(name)? locationid",
            "instrument": "sensors?id",
        },
        caveat="OpenAQ's times are kept as stamped: if they end their hours, say --stamps end",
    ),
    Layout(
        "Sensor.Community archive",
        "sensorid&sensortype&timestamp",
        {"station": "sensorid"},
        measures=(
            ("p1", "pm10", "µg/m³"),
            ("p2", "pm25", "µg/m³"),
            ("p0", "pm1", "µg/m³"),
            ("p4", "pm4", ""),
            ("pressure", "pressure", "Pa"),
            ("pressuresealevel", "pressure_sealevel", "Pa"),
        ),
        bookkeeping="sensortype|location|(dur|ratio)p.|altitude",
    ),
    Layout(
        "PurpleAir file",
        r"timestamp&sensorindex utcdatetime|timestamp|createdat&pm(1|25|10)(atm|cf1|alt).*",
        {"time": "utcdatetime timestamp createdat", "station": "sensorindex macaddress"},
        file_name=r"(\d+(?= \d{4}-)|.+?(?= \((?:outside|inside|undefined)\)))",
        measures=(
            *(
                (f"{size}{kind}a?(ugm3)?", size, "µg/m³")
                for kind in ("atm", "", "cf1", "alt")
                for size in ("pm1", "pm25", "pm10")
            ),
            ("currenttempf|temperature[af]?", "temp", "°F"),
            ("temperatureb", "temp_b", "°F"),
            ("(current)?humiditya?", "rh", "%"),
            ("pressure(a|hpa)?", "pressure", "hPa"),
        ),
        bookkeeping="firmware.*|hardware|adc|mem(ory)?|rssi.*|uptime.*|entryid|.*aqi.*",
    ),
    Layout(
        "AirGradient export",
        "locationid&utcdatetime",
        {"time": "utcdatetime", "station": "locationname locationid"},
        measures=(
            *(
                (heading + ending, name + suffix, unit)
                for ending, suffix in (("corrected", ""), ("(raw)?", ""), ("raw", "_raw"))
                for heading, name, unit in (
                    ("pm25ugm3", "pm25", "µg/m³"),
                    ("co2ppm", "co2", ""),
                    ("temperaturec", "temp", "°C"),
                    ("temperaturef", "temp", "°F"),
                    ("humidity", "rh", "%"),
                )
            ),
        ),
        bookkeeping="location.*|sensorid|placeopen|localdatetime|ofaggregatedrecords",
    ),
    replace(
        _EEA,
        signs="airpollutant&concentration&datetimebegin",
        roles=_EEA_CHECKS
        | {
            "time": "datetimebegin",
            "station": "airqualitystationeoicode airqualitystation",
            "quantity": "airpollutant",
            "value": "concentration",
            "unit": "unitofmeasurement",
            "instrument": "samplingpoint",
            "duration": "averagingtime",
        },
    ),
    replace(
        _EEA,
        signs="samplingpoint&pollutant&start&value",
        roles=LONG_ROLES
        | _EEA_CHECKS
        | {"time": "start", "station": "samplingpoint", "duration": "aggtype"},
        zone="+01:00",
        caveat="it names sampling points, and each is read as a station",
    ),
    Layout(
        "US EPA AQS samples",
        "dategmt&timegmt&samplemeasurement",
        _AQS
        | {"time": "dategmt&timegmt", "value": "samplemeasurement", "duration": "sampleduration"},
        date_order="month",
    ),
    Layout(
        "US EPA AQS daily summary",
        "datelocal&arithmeticmean",
        _AQS | {"time": "datelocal", "value": "arithmeticmean", "instrument": "poc&sampleduration"},
        date_order="month",
        period_s=DAY_S,
    ),
    Layout(
        "US EPA daily download",
        "date&poc&dailymean.*concentration",
        {
            "station": "(aqs)?siteid",
            "quantity": "aqsparameterdesc(ription)?",
            "value": "dailymean.*concentration",
            "unit": "units",
            "instrument": "poc",
        },
        date_order="month",
        period_s=DAY_S,
    ),
    Layout(
        "AirNow-Tech export",
        "siteaqs&param&value",
        LONG_ROLES
        | {
            "time": "dateutc&timeutc datelst&timelst",
            "station": "siteaqs",
            "quantity": "param",
            "instrument": "poc",
            "duration": "duration",
            "validity": "qccode",
        },
        date_order="month",
        invalid="[5-9]",
    ),
    Layout(
        "UCI Air Quality table",
        "cogt&pt08s1co",
        measures=(
            ("cogt", "co", "mg/m³"),
            ("c6h6gt", "benzene", "µg/m³"),
            ("noxgt", "nox", "ppb"),
            ("no2gt", "no2", "µg/m³"),
            ("t", "temp", "°C"),
        ),
        missing=(-200,),
    ),
    Layout(
        "openair's example table",
        "date&ws&wd&nox&no2&o3&pm10&so2&co&pm25",
        title="mydata",
        measures=(*((gas, gas, "ppb") for gas in ("nox", "no2", "o3", "so2")), ("co", "co", "ppm")),
        caveat="gases are taken to be in ppb and CO in ppm, as in openair's own mydata",
    ),
    Layout(
        "openair table",
        "date&site&code",
        LONG_ROLES | {"station": "code", "name": "site"},
        zone="UTC",
        bookkeeping="source",
    ),
)
UK_AIR_FLAT = replace(_UK_AIR, name="UK-AIR flat file")
UK_AIR_SELECTOR = replace(_UK_AIR, name="UK-AIR data-selector export")
LONG_TABLE = Layout("long table", roles=LONG_ROLES | {"instrument": "instrument"})
WIDE_TABLE = Layout("wide table", is_plain=True)
