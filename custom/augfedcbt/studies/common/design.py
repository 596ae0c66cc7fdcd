"""From a cohort's covariates to a design matrix. A model is a list of columns, never a formula."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product

import numpy as np
from pydantic import BaseModel

from augfedcbt.errors import InputError

Covariates = Mapping[str, Sequence[str]]
# A curve is a natural cubic spline with these knots, in deviations from the consortium's mean.
_KNOTS = np.array([-1.5, -0.5, 0.5, 1.5])


def find_column(covariates: Covariates, name: str) -> Sequence[str] | None:
    """The column of this name, whatever its letter case."""
    alike = (
        cells for key, cells in covariates.items() if key.strip().casefold() == name.casefold()
    )
    return covariates.get(name) or next(alike, None)


def as_number(text: str) -> float:
    """NaN for a text that is empty or not a finite number."""
    try:
        return number if math.isfinite(number := float(text)) else math.nan
    except ValueError:
        return math.nan


@lru_cache(maxsize=4096)
def level_key(text: str) -> str:
    """What a level is compared by: `1.0` is `1`, and `Male` is `male`."""
    number = as_number(text)
    return text.strip().casefold() if math.isnan(number) else f"{number:.12g}"


class Column(BaseModel):
    """One covariate, as all sites code it.

    Attributes:
        levels: A category's levels, the reference first; or the two values of a number that has
            no others, to which the rules for rare levels also apply.
        logarithmic: Its curve is in the logarithm.
        compressed: It is a skewed count, which enters as the logarithm of one more than its size.
        centre, spread: Standardise a number, or its logarithm.
        scaled: The `spread` is the number's own. If it varies in few people, no site gives one.
    """

    name: str
    categorical: bool
    levels: tuple[str, ...] = ()
    curved: bool = False
    logarithmic: bool = False
    compressed: bool = False
    centre: float = 0.0
    spread: float = 1.0
    scaled: bool = True

    @property
    def width(self) -> int:
        """Its number of columns in the design matrix."""
        if self.categorical:
            return len(self.levels) - 1
        return len(_KNOTS) - 1 if self.curved else 1

    def level_numbers(self, texts: Sequence[str]) -> np.ndarray:
        """Each value's position among `levels`, or -1."""
        position = {level_key(level): number for number, level in enumerate(self.levels)}
        found = {text: position.get(level_key(text), -1) for text in set(texts)}
        return np.array([found[text] for text in texts], dtype=int)

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """Numbers on the scale that the design uses."""
        if self.logarithmic:
            values = np.log(np.where(values > 0, values, np.nan))
        if self.compressed:
            values = np.sign(values) * np.log1p(np.abs(values))
        return (values - self.centre) / self.spread

    def original(self, standardised: np.ndarray) -> np.ndarray:
        """The inverse of `standardised`."""
        values = self.centre + self.spread * standardised
        if self.compressed:
            values = np.sign(values) * np.expm1(np.abs(values))
        return np.exp(values) if self.logarithmic else values

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """(people, width), with NaN for a value that is missing or of no known level."""
        if self.categorical:
            numbers = self.level_numbers(texts)[:, None]
            return np.where(numbers < 0, np.nan, numbers == np.arange(1, len(self.levels)))
        values = self.standardised(np.array([as_number(text) for text in texts]))
        return _natural_spline(values) if self.curved else values[:, None]


class Design(BaseModel):
    """The columns of a model. Site is always in it, by centring, and so has no column.

    Attributes:
        interaction: Empty, or the names of two columns whose products end the matrix.
    """

    columns: tuple[Column, ...] = ()
    interaction: tuple[str, ...] = ()

    @property
    def owners(self) -> list[str]:
        """For each column of the matrix, the covariate or the interaction that it comes from."""
        owners = [column.name for column in self.columns for _ in range(column.width)]
        if self.interaction:
            owners += [":".join(self.interaction)] * math.prod(c.width for c in self._crossed)
        return owners

    @property
    def levels(self) -> list[tuple[str, str]]:
        """The covariate and the level of each column of `members`."""
        levels = [(column.name, level) for column in self.columns for level in column.levels]
        cells = product(*(column.levels for column in self._crossed)) if self.interaction else ()
        return [*levels, *((":".join(self.interaction), ":".join(cell)) for cell in cells)]

    @property
    def _crossed(self) -> list[Column]:
        return [self.column(name) for name in self.interaction]

    def column(self, name: str) -> Column:
        """The covariate of this `name`, or the interaction as if it were one."""
        if name != ":".join(self.interaction):
            return next(column for column in self.columns if column.name == name)
        categories = [column.levels for column in self._crossed if column.categorical]
        compared = [":".join(cell) for cell in product(*(levels[1:] for levels in categories))]
        reference = ":".join(levels[0] for levels in categories)
        return Column(
            name=name,
            categorical=bool(categories),
            levels=(reference, *compared) if categories else (),
            spread=math.prod(column.spread for column in self._crossed),
        )

    def texts(self, covariates: Covariates, column: Column) -> Sequence[str]:
        """A column's values in a cohort, or an InputError that says how to get them."""
        if (found := find_column(covariates, column.name)) is None:
            raise InputError(
                f"The cohort has no covariate named {column.name}. Import it again, with a "
                "--participants table that has that column."
            )
        return found

    def matrix(self, covariates: Covariates, n_people: int) -> np.ndarray:
        """(people, columns), with NaN where a value is missing or of no known level."""
        blocks = {c.name: c.encode(self.texts(covariates, c)) for c in self.columns}
        return self._side_by_side(blocks, n_people)

    def members(self, covariates: Covariates, n_people: int) -> np.ndarray:
        """(people, levels): who has each of the `levels`."""
        blocks = {
            c.name: c.level_numbers(self.texts(covariates, c))[:, None] == np.arange(len(c.levels))
            for c in self.columns
        }
        return self._side_by_side(blocks, n_people) > 0

    def _side_by_side(self, blocks: Mapping[str, np.ndarray], n_people: int) -> np.ndarray:
        parts = [np.empty((n_people, 0)), *blocks.values()]
        if self.interaction:
            first, second = (blocks[name] for name in self.interaction)
            parts += [first[:, [column]] * second for column in range(first.shape[1])]
        return np.hstack(parts)


def _natural_spline(x: np.ndarray) -> np.ndarray:
    """Cubic between the knots and straight beyond them, so the youngest and oldest pull less."""
    cubes = np.maximum(x[:, None] - _KNOTS, 0) ** 3
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (_KNOTS[-1] - _KNOTS[:-1])
    return np.column_stack([x, slopes[:, :-1] - slopes[:, -1:]])
