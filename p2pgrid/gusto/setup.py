"""The set-up file, which describes one unit. Paths in it start from its own folder."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from p2pgrid.files import offsets
from p2pgrid.model.quantities import canonical
from p2pgrid.model.settings import Section, Version
from p2pgrid.model.units import GASES

AxisUnit = Literal["nm", "angstrom", "cm-1"]
NO_DARK = "none"
_BOLTZMANN_J_PER_K = 1.380649e-23
_MAX_ABSORBERS = 16


def gas_name(name: str) -> str:
    return "benzene" if name.lower() == "c6h6" else canonical(name)


class CrossSectionFile(Section, frozen=True, kw_only=True):
    gas: Annotated[
        str, Meta(min_length=1, description="so2, no, no2, o3, nh3, benzene or an interferent.")
    ]
    file: Annotated[str, Meta(description="A text table or a HITRAN .xsc file.")]
    interferent: Annotated[
        bool, Meta(description="true to fit it without reporting it, as for O2 or toluene.")
    ] = False
    column: Annotated[
        str | int | None, Meta(description="The heading of the column, or its number from 2.")
    ] = None
    unit: Annotated[
        AxisUnit | None, Meta(description='Of the first column: "nm", "angstrom" or "cm-1".')
    ] = None
    air: Annotated[
        bool, Meta(description="true if the file's wavelengths are in air, not in vacuum.")
    ] = False
    scale: Annotated[
        float, Meta(gt=0, le=1e30, description="A factor that gives cm² per molecule.")
    ] = 1.0

    def __post_init__(self) -> None:
        if not self.interferent and gas_name(self.gas) not in GASES:
            raise ValueError(
                f"{self.gas!r} is not one of {', '.join(GASES)}: to fit it without reporting it, "
                "add interferent = true"
            )


class Simulated(Section, frozen=True, kw_only=True):
    ppb: Annotated[
        dict[str, float] | None,
        Meta(description="What is in the cell, such as { so2 = 5, no = 40 }, in ppb."),
    ] = None
    shift_nm: Annotated[
        float,
        Meta(ge=-2, le=2, description="How far the scans lie from the lamp reference, to ±2 nm."),
    ] = 0.2
    drift: Annotated[
        float,
        Meta(ge=0, le=0.5, description="How far the lamp wanders, as a share from 0 to 0.5."),
    ] = 0.05
    reads: Annotated[
        int, Meta(ge=1, le=1000, description="Readouts averaged into a scan, from 1 to 1000.")
    ] = 50
    seed: Annotated[int, Meta(ge=0, description="A whole number that fixes the noise.")] = 1

    def __post_init__(self) -> None:
        if not all(0 <= amount <= 1e9 for amount in (self.ppb or {}).values()):
            raise ValueError("each amount in ppb must be from 0 to 1e9")


class Setup(Section, frozen=True, kw_only=True):
    version: Version = 1
    slit: Annotated[
        float | str,
        Meta(
            description="The slit's full width at half maximum in nm, or a file of a measured "
            "line (nm, response), or 0 if the cross-sections are at the unit's resolution."
        ),
    ]
    path_m: Annotated[
        Annotated[float, Meta(gt=0, le=100_000)] | None,
        Meta(description="The light's path through the air, in metres above 0."),
    ] = None
    temperature_c: Annotated[
        float, Meta(ge=-60, le=200, description="In the cell, from -60 to 200 °C.")
    ] = 20.0
    pressure_hpa: Annotated[
        float, Meta(ge=200, le=3000, description="In the cell, from 200 to 3000 hPa.")
    ] = 1013.25
    range_nm: Annotated[
        tuple[float, float], Meta(description="The wavelengths to fit, such as [200, 300].")
    ] = (200.0, 300.0)
    background_degree: Annotated[
        int,
        Meta(
            ge=0,
            le=20,
            description="Of the polynomial that takes up each scan's background, from 0 to 20. "
            "A higher one follows more drift and leaves less of O3's broad band.",
        ),
    ] = 10
    max_shift_nm: Annotated[
        float, Meta(ge=0, le=2, description="The largest wavelength shift to seek, up to 2 nm.")
    ] = 0.5
    max_residual: Annotated[
        float,
        Meta(gt=0, le=1, description="The RMS optical depth, up to 1, beyond which a fit is poor."),
    ] = 0.02
    full_scale_counts: Annotated[
        float, Meta(gt=0, le=1e12, description="What a saturated pixel reads in the files.")
    ] = 16383.0
    lamp: Annotated[
        str | None,
        Meta(description="A spectrum through clean air, or a folder of them to average."),
    ] = None
    dark: Annotated[
        str | None,
        Meta(description='Likewise with no light, or "none" if the software subtracts it.'),
    ] = None
    lamp_name: Annotated[
        str | None, Meta(description="Which spectra of a table are the lamp; * is a wildcard.")
    ] = None
    dark_name: Annotated[
        str | None, Meta(description="Which spectra of a table are the dark; * is a wildcard.")
    ] = None
    folder: Annotated[
        str | None, Meta(description="Where the spectrometer's software saves its spectra.")
    ] = None
    pattern: Annotated[
        str | None, Meta(description='Which files in a folder are spectra, such as "scan_*.txt".')
    ] = None
    poll: Annotated[
        bool, Meta(description="true if the folder is mounted from another computer.")
    ] = False
    utc_offset: Annotated[
        Annotated[str, Meta(pattern=f"^{offsets.PATTERN}$")] | None,
        Meta(description='Of the times in the files\' headers, such as "-06:00".'),
    ] = None
    simulated: Annotated[
        Simulated | None, Meta(description="A simulated unit in place of a folder.")
    ] = None
    cross_sections: Annotated[
        list[CrossSectionFile],
        Meta(max_length=64, description="Up to 64 files. Those of one gas are joined."),
    ] = field(default_factory=list)

    def __post_init__(self) -> None:
        low, high = self.range_nm
        if not (low >= 100 and low + 1 <= high <= min(low + 400, 1100)):
            raise ValueError("range_nm must rise by 1 to 400 nm, between 100 and 1100 nm")
        if not isinstance(self.slit, str) and not (self.slit == 0 or 0.05 <= self.slit <= 10):
            raise ValueError("slit must be from 0.05 to 10 nm wide, or 0, or a file's name")
        if self.folder and self.simulated:
            raise ValueError("keep either folder or [simulated]: a unit has one source of spectra")
        if len({gas_name(entry.gas) for entry in self.cross_sections}) > _MAX_ABSORBERS:
            raise ValueError(f"at most {_MAX_ABSORBERS} gases and interferents can be fitted")
        if self.cross_sections and all(entry.interferent for entry in self.cross_sections):
            raise ValueError("every cross-section is an interferent, which leaves no gas to report")

    @property
    def column_per_ppb(self) -> float | None:
        """Molecules per cm² along the path."""
        per_m3 = self.pressure_hpa * 100 / (_BOLTZMANN_J_PER_K * (self.temperature_c + 273.15))
        return self.path_m and per_m3 * self.path_m * 1e-4 * 1e-9


def locate(setup_path: Path, name: str) -> Path:
    return setup_path.parent / Path(name).expanduser()
