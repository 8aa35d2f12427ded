"""Settings that a whole grid shares.

A field's description is its documentation: it is the comment in a written config file, and the
advice in the error for a wrong value.
"""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from p2pgrid.model.health import LIMITS
from p2pgrid.model.quantities import POLLUTANTS, canonical
from p2pgrid.model.times import DURATION_PATTERN, duration_us

MAX_FEATURES = 12
MAX_K = 32
MAX_OVERLAP = 60

Method = Literal["waves", "paper"]
Version = Annotated[Literal[1], Meta(description="The version of this file's format: 1.")]
Moment = Annotated[datetime, Meta(tz=True)]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a config file."""


class CloudSettings(Section, frozen=True, kw_only=True):
    features: Annotated[
        list[str],
        Meta(
            max_length=MAX_FEATURES,
            description=f'Up to {MAX_FEATURES} quantities to cluster, such as ["no2", "pm10"]. '
            "A node that lacks some of them still takes part.",
        ),
    ] = field(default_factory=list)
    k: Annotated[
        int, Meta(ge=1, le=MAX_K, description=f"How many clouds to find, from 1 to {MAX_K}.")
    ] = 3
    iens: Annotated[
        int,
        Meta(
            ge=1,
            le=32,
            description="How many random peers a node polls at a time, from 1 to 32. "
            "More agree sooner and send more.",
        ),
    ] = 2
    method: Annotated[
        Method,
        Meta(
            description='"waves" reaches the answer of a central k-means, on every node. '
            '"paper" averages centres with the IENS alone, so each node has its own answer.'
        ),
    ] = "waves"
    window: Annotated[
        str,
        Meta(
            pattern=f"^({DURATION_PATTERN}|all)$",
            description='The span of data behind each set of clouds, such as "90s", "30m", "1h", '
            '"1d" or "1w". A swarm also takes "all".',
        ),
    ] = "15m"
    every: Annotated[
        str,
        Meta(
            pattern=f"^({DURATION_PATTERN}|window)$",
            description='How often a window starts: "window" for end to end, or a shorter '
            'duration such as "5m" to overlap them.',
        ),
    ] = "window"
    step: Annotated[
        str,
        Meta(
            pattern=f"^({DURATION_PATTERN}|row)$",
            description='Readings are averaged over this duration, such as "1m", to make a point. '
            'With "row", each reading is a point.',
        ),
    ] = "1m"
    delta: Annotated[
        float,
        Meta(
            ge=1e-9,
            le=1,
            description="Clustering stops once no centre moves further than this, in units of "
            "scale, from 1e-9 to 1. Smaller is more exact and takes more waves.",
        ),
    ] = 0.002
    deadline_s: Annotated[
        float,
        Meta(
            gt=0,
            le=86_400,
            description="Seconds to wait for a silent node before clustering without it, "
            "above 0 and up to 86400.",
        ),
    ] = 30.0
    scale: Annotated[
        dict[str, Annotated[float, Meta(ge=1e-9, le=1e18)]],
        Meta(
            description="What counts as High for a feature: a positive number in its own unit, "
            "such as no2 = 40. Half of it is Middle. Features are divided by it, so it also sets "
            "their weight. Pollutants have defaults."
        ),
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(set(self.feature_names)) < len(self.features):
            raise ValueError("features names a quantity twice; list each once")
        if self.every != "window" and (
            self.window == "all"
            or not 1 <= duration_us(self.window) / duration_us(self.every) <= MAX_OVERLAP
        ):
            raise ValueError(
                f'every must be "window", or from 1/{MAX_OVERLAP} of window to all of it'
            )
        is_timed = self.step != "row" and self.window != "all"
        if is_timed and duration_us(self.step) > duration_us(self.window):
            raise ValueError('step must be "row", or a duration no longer than window')

    @property
    def feature_names(self) -> list[str]:
        return [canonical(feature) for feature in self.features]

    @property
    def known_scales(self) -> dict[str, float]:
        defaults = {name: pollutant.scale for name, pollutant in POLLUTANTS.items()}
        return defaults | {canonical(name): value for name, value in self.scale.items()}


class GossipSettings(Section, frozen=True, kw_only=True):
    probe_interval_s: Annotated[
        float,
        Meta(
            ge=0.05,
            le=600,
            description="Seconds between a node's checks on a peer, from 0.05 to 600. Timeouts "
            "are multiples of it. Shorter finds failures sooner and sends more.",
        ),
    ] = 1.0
    poll_interval_s: Annotated[
        float,
        Meta(
            ge=0.005,
            le=600,
            description="The shortest gap between polls for summaries, in seconds, from 0.005 "
            "to 600. A node polls ever more slowly while it hears nothing new.",
        ),
    ] = 0.1
    delivery_interval_s: Annotated[
        float,
        Meta(
            ge=0,
            le=86_400,
            description="Seconds that readings gather before they go to a gateway, from 0 to "
            "86400. Longer makes larger batches and fewer bytes.",
        ),
    ] = 1.0
    upload_interval_s: Annotated[
        float,
        Meta(
            ge=0.01,
            le=3600,
            description="Seconds between a mobile node's uploads, from 0.01 to 3600. Clouds wait "
            "about this long after a window ends.",
        ),
    ] = 10.0


class AlertSettings(Section, frozen=True, kw_only=True):
    enabled: Annotated[bool, Meta(description="true or false: whether to raise alerts.")] = True
    window: Annotated[
        str,
        Meta(
            pattern=f"^({DURATION_PATTERN})$",
            description='Readings are judged in windows of this duration, from "1s" to "1h". '
            "With another, a node starts to learn afresh.",
        ),
    ] = "5m"
    webhook: Annotated[
        Annotated[str, Meta(pattern=r"^https?://[^/@?#\s]+([/?][!-~]*)?$")] | None,
        Meta(
            description="An https:// or http:// URL, with no user or password, that gets each "
            "new alert as JSON.",
        ),
    ] = None
    silent_s: Annotated[
        float,
        Meta(ge=0, description="Seconds that a node is gone before it is an alert, from 0."),
    ] = 600.0
    fault_s: Annotated[
        float,
        Meta(
            ge=0,
            description="Seconds that a sensor, disk or warehouse fails before it is an alert, "
            "from 0.",
        ),
    ] = 120.0
    limits: Annotated[
        dict[str, Annotated[float, Meta(ge=1e-3, le=1e9)]],
        Meta(
            description="Health limits of your own, such as pm25 = 25: positive, in the "
            f"pollutant's unit, for any of {', '.join(LIMITS)}."
        ),
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if duration_us(self.window) > duration_us("1h"):
            raise ValueError('window must be from "1s" to "1h"')
        if unknown := self.known_limits.keys() - LIMITS.keys():
            raise ValueError(f"limits has {min(unknown)!r}, not one of {', '.join(LIMITS)}")

    @property
    def known_limits(self) -> dict[str, float]:
        return {canonical(name): value for name, value in self.limits.items()}


class PatternSettings(Section, frozen=True, kw_only=True):
    mine: Annotated[
        bool, Meta(description="Whether gateways mine for recurring clouds: true or false.")
    ] = True
    tolerance: Annotated[
        float,
        Meta(
            ge=0.05,
            le=10,
            description="How far a cloud may be from a pattern and still match it, from 0.05 to "
            "10. At 0.4, each feature plus half its scale may differ by 40%. Less makes more "
            "patterns.",
        ),
    ] = 0.4
    windows: Annotated[
        int,
        Meta(
            ge=2,
            le=100,
            description="In how many windows a new cloud must be seen to start a mining and "
            "become a pattern, from 2 to 100.",
        ),
    ] = 3
    gap_s: Annotated[
        float,
        Meta(
            ge=1,
            le=1e7,
            description="The least seconds that a gateway rests between minings, from 1 to 1e7.",
        ),
    ] = 600.0
    refresh_s: Annotated[
        float,
        Meta(
            ge=1,
            le=1e9,
            description="Seconds after which it mines even though no cloud is new, from 1 to 1e9.",
        ),
    ] = 86_400.0
    limit_s: Annotated[
        int,
        Meta(ge=1, le=86_400, description="Seconds before a mining is given up, from 1 to 86400."),
    ] = 600


class ReplaySettings(Section, frozen=True, kw_only=True):
    start: Annotated[Moment, Meta(description="The time of the first row, with its offset.")]
    end: Annotated[Moment, Meta(description="The time of the last row, with its offset.")]
    begins: Annotated[Moment, Meta(description="The clock time at which the first row is due.")]
    duration_s: Annotated[
        float, Meta(ge=0, le=1e9, description="Seconds to spread the rows over; 0 for full speed.")
    ]
    nodes: Annotated[list[str], Meta(description="The names of the nodes that a window waits for.")]
    mobiles: Annotated[list[str], Meta(description="The same, for mobile nodes.")] = field(
        default_factory=list
    )


class GridSettings(Section, frozen=True, kw_only=True):
    version: Version = 1
    clouds: Annotated[
        CloudSettings,
        Meta(description="A [clouds] table. Nodes cluster together only if theirs agree."),
    ]
    gossip: Annotated[GossipSettings, Meta(description="A [gossip] table of timers.")] = field(
        default_factory=GossipSettings
    )
    alerts: Annotated[AlertSettings, Meta(description="An [alerts] table.")] = field(
        default_factory=AlertSettings
    )
    patterns: Annotated[
        PatternSettings, Meta(description="A [patterns] table, for clouds that recur.")
    ] = field(default_factory=PatternSettings)
    replay: Annotated[
        ReplaySettings | None,
        Meta(description="A [replay] table, which `swarm` writes: time is the data's own."),
    ] = None

    def __post_init__(self) -> None:
        if not self.clouds.features:
            raise ValueError('clouds.features must list what to cluster, such as ["no2", "pm10"]')
        for feature in self.clouds.feature_names:
            if feature not in self.clouds.known_scales:
                raise ValueError(
                    f"clouds.features has {feature!r}, which is not one of "
                    f"{', '.join(POLLUTANTS)}; correct it, or give it a value under [clouds.scale]"
                )
        if unused := self.clouds.known_scales.keys() - {*POLLUTANTS, *self.clouds.feature_names}:
            raise ValueError(f"clouds.scale has {min(unused)!r}, which is not in clouds.features")
        if self.clouds.window == "all" and self.replay is None:
            raise ValueError('clouds.window can be "all" only in a swarm; use one such as "1h"')
