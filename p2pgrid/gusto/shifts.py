"""The ladder of wavelength shifts at which a scan is solved, and the shifts between its rungs."""

import numpy as np

from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import Floats

_RUNGS_PER_SLIT = 6
_MAX_WIDTHS = 10
_SHIFTS_BETWEEN_RUNGS = 100
_STENCIL = 6


def ladder(max_shift_nm: float, width_nm: float) -> tuple[Floats, Floats, Floats]:
    """The rungs and the shifts in nm, and a matrix that takes values at the one to the other."""
    if max_shift_nm > _MAX_WIDTHS * width_nm:
        raise UserError(f"with this slit, max_shift_nm may be {_MAX_WIDTHS * width_nm:g} at most")
    each_side = int(np.ceil(max_shift_nm / width_nm * _RUNGS_PER_SLIT))
    count = max(2 * each_side + 1, _STENCIL + 1) if each_side else 1
    rungs = np.linspace(-max_shift_nm, max_shift_nm, count)
    shifts = np.linspace(-max_shift_nm, max_shift_nm, (count - 1) * _SHIFTS_BETWEEN_RUNGS + 1)
    return rungs, shifts, _lagrange(rungs, shifts)


def _lagrange(rungs: Floats, shifts: Floats) -> Floats:
    size = min(_STENCIL, len(rungs))
    first = np.clip(np.searchsorted(rungs, shifts) - size // 2, 0, len(rungs) - size)
    matrix = np.zeros((len(shifts), len(rungs)))
    for own in range(size):
        factors = [
            (shifts - rungs[first + other]) / (rungs[first + own] - rungs[first + other])
            for other in range(size)
            if other != own
        ]
        matrix[np.arange(len(shifts)), first + own] = np.prod(factors, axis=0)
    return matrix
