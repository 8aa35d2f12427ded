"""What the drawings share. They are SVG, so hundreds fit in an e-mail and print sharp."""

from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup, escape
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb
from matplotlib.ticker import MaxNLocator

from p2pgrid.model.rows import Floats

# Told apart by colour-blind readers (Okabe and Ito).
BLUE, ORANGE = "#0072b2", "#d55e00"
_MOST_LABELS = 8


def tag(name: str, content: object = None, **attributes: object) -> Markup:
    """Text is escaped. An underscore in an attribute's name stands for a hyphen."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    if content is None:
        return Markup(f"<{name}{pairs}/>")
    inside = "".join(map(escape, content)) if isinstance(content, list) else escape(content)
    return Markup(f"<{name}{pairs}>{inside}</{name}>")


def _text(value: object) -> str:
    return f"{value:.1f}".removesuffix(".0") if isinstance(value, float) else escape(value)


def picture(parts: list[Markup], label: str, kind: str, box: str | None = None) -> Markup:
    return tag("svg", parts, class_=kind, viewBox=box, role="img", aria_label=label)


def line(points: Floats) -> str:
    """Path data in whole units, each point counted from the one before."""
    whole = points.round().astype(np.int64)
    moves = " ".join(map(str, np.diff(whole, axis=0).ravel().tolist())).replace(" -", "-")
    return f"M{whole[0, 0]} {whole[0, 1]}l{moves or '.01 0'}"


def ticks(low: float, high: float, most: int) -> list[float]:
    """Round numbers from at or below `low` to at or above `high`."""
    high = high if high - low > 1e-9 * abs(high) else low + max(1, abs(low))
    found = MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
    return [float(f"{tick:.10g}") + 0.0 for tick in found]


def ramp(count: int) -> list[str]:
    """From light to dark, so that it reads in grey and without colour vision."""
    return [to_hex(colour) for colour in colormaps["inferno_r"](np.linspace(0.04, 0.84, count))]


def ink_on(colour: str) -> str:
    return "#000" if np.dot(to_rgb(colour), (0.299, 0.587, 0.114)) > 0.5 else "#fff"


def key(entries: Iterable[tuple[str, object]]) -> Markup:
    """A swatch beside each label."""
    items = [tag("span", [tag("i", "", style=f"background:{c}"), tag("b", t)]) for c, t in entries]
    return tag("div", items, class_="key")


def scale(bounds: Sequence[float], unit: str, is_open_ended: bool = False) -> Markup:
    """The key of `ramp`, with labels under its boundaries."""
    every = -(-len(bounds) // _MOST_LABELS)
    labels = [tag("b", "" if n % every else f"{bound:g}") for n, bound in enumerate(bounds)]
    if is_open_ended:
        labels[-1] = tag("b", f"{bounds[-1]:g}+")
    steps = zip(ramp(len(bounds) - 1), labels, strict=False)
    items = [tag("span", label, style=f"border-color:{colour}") for colour, label in steps]
    last = tag("em", [labels[-1], tag("small", unit)])
    return tag("div", [*items, last], class_="scale")


def steps_of(values: Floats, bounds: Sequence[float]) -> list[int]:
    """Each value's place in the ramp."""
    places: list[int] = np.searchsorted(bounds[1:-1], values, "right").tolist()
    return places
