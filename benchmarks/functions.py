"""Test functions for simulators, written from their published formulas. Each takes rows of its own box.

Most are collected in Surjanovic and Bingham's Virtual Library of Simulation Experiments.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.precision import float64


@dataclasses.dataclass(frozen=True)
class Function:
    formula: Callable[..., jax.Array]
    """Of one number for each input."""
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    noise: float = 0.0
    """As a share of the values' standard deviation."""

    @property
    def inputs(self) -> int:
        return len(self.lower)

    def _on_cube(self, point: jax.Array) -> jax.Array:
        return self.formula(*(np.array(self.lower) + point * np.subtract(self.upper, self.lower)))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Without the noise, at points of the unit cube."""
        with float64():
            return np.asarray(_values(self, np.resize(points, (4096, self.inputs))))[: len(points)]

    def gradients(self, points: np.ndarray) -> np.ndarray:
        with float64():
            return np.asarray(jax.jit(jax.vmap(jax.grad(self._on_cube)))(points))


_values = jax.jit(lambda function, points: jax.vmap(function._on_cube)(points), static_argnums=0)


def borehole(rw, r, tu, hu, tl, hl, length, kw):
    log = jnp.log(r / rw)
    return 2 * jnp.pi * tu * (hu - hl) / (log * (1 + 2 * length * tu / (log * rw**2 * kw) + tu / tl))


def otl_circuit(rb1, rb2, rf, rc1, rc2, beta):
    gain = beta * (rc2 + 9)
    return ((12 * rb2 / (rb1 + rb2) + 0.74) * gain + 11.35 * rf + 0.74 * rf * gain / rc1) / (gain + rf)


def piston(mass, area, v0, k, p0, ta, t0):
    force = p0 * area + 19.62 * mass - k * v0 / area
    volume = area / (2 * k) * (jnp.sqrt(force**2 + 4 * k * p0 * v0 * ta / t0) - force)
    return 2 * jnp.pi * jnp.sqrt(mass / (k + area**2 * p0 * v0 * ta / (t0 * volume**2)))


def wing_weight(sw, wfw, aspect, sweep, q, taper, tc, nz, wdg, wp):
    cos = jnp.cos(jnp.radians(sweep))
    shape = (aspect / cos**2) ** 0.6 * taper**0.04 * (100 * tc / cos) ** -0.3
    return 0.036 * sw**0.758 * wfw**0.0035 * q**0.006 * shape * (nz * wdg) ** 0.49 + sw * wp


def ishigami(a, b, c):
    return jnp.sin(a) + 7 * jnp.sin(b) ** 2 + 0.1 * c**4 * jnp.sin(a)


def franke(a, b):
    a, b = 9 * a, 9 * b
    return (
        0.75 * jnp.exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4)
        + 0.75 * jnp.exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
        + 0.5 * jnp.exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
        - 0.2 * jnp.exp(-((a - 4) ** 2) - (b - 7) ** 2)
    )


def friedman(a, b, c, d, e):
    return 10 * jnp.sin(jnp.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def mueller_brown(x, y):
    wells = (
        (-200, -1, 0, -10, 1, 0),
        (-100, -1, 0, -10, 0, 0.5),
        (-170, -6.5, 11, -6.5, -0.5, 1.5),
        (15, 0.7, 0.6, 0.7, -1, 1),
    )
    return sum(
        depth * jnp.exp(a * (x - x0) ** 2 + b * (x - x0) * (y - y0) + c * (y - y0) ** 2)
        for depth, a, b, c, x0, y0 in wells
    )


def robot_arm(*inputs):
    angles, lengths = jnp.cumsum(jnp.array(inputs[:4])), jnp.array(inputs[4:])
    return jnp.hypot(lengths @ jnp.cos(angles), lengths @ jnp.sin(angles))


def branin(a, b):
    bowl = (b - 5.1 * a**2 / (4 * jnp.pi**2) + 5 * a / jnp.pi - 6) ** 2
    return bowl + 10 * (1 - 1 / (8 * jnp.pi)) * jnp.cos(a) + 10


def hartmann(*inputs):
    widths = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]) / 1e4
    return -np.array([1, 1.2, 3, 3.2]) @ jnp.exp(-jnp.sum(widths * (jnp.array(inputs) - centres) ** 2, 1))


def dette_pepelyshev(a, b, c):
    return 4 * (a - 2 + 8 * b - 8 * b**2) ** 2 + (3 - 4 * b) ** 2 + 16 * jnp.sqrt(c + 1) * (2 * c - 1) ** 2


def currin(a, b):
    ratio = (2300 * a**3 + 1900 * a**2 + 2092 * a + 60) / (100 * a**3 + 500 * a**2 + 4 * a + 20)
    return (1 - jnp.exp(-1 / (2 * b + 1e-12))) * ratio


def park(a, b, c, d):
    return (jnp.sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * jnp.exp(1 + jnp.sin(c))


def gramacy_lee(a, b, c, d, *unused):
    return jnp.exp(jnp.sin((0.9 * (a + 0.48)) ** 10)) + b * c + d


def rosenbrock(*inputs):
    x = jnp.array(inputs)
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2)


def cantilever(modulus, horizontal, vertical, width, thickness):
    return 4e6 / (modulus * width * thickness) * jnp.hypot(vertical / thickness**2, horizontal / width**2)


def sobol_g(*inputs):
    weights = np.array([0, 1, 4.5, 9])
    return jnp.prod((jnp.abs(4 * jnp.array(inputs) - 2) + weights) / (1 + weights))


def _genz_argument(inputs):
    """A weighted sum, as Genz's families of integrands take it."""
    return jnp.array(inputs) @ np.linspace(1, 0.3, len(inputs))


def _cube(formula: Callable[..., jax.Array], inputs: int, low: float = 0, high: float = 1) -> Function:
    return Function(formula, (low,) * inputs, (high,) * inputs)


NINE = {
    "borehole": Function(
        borehole,
        (0.05, 100, 63070, 990, 63.1, 700, 1120, 9855),
        (0.15, 5e4, 115600, 1110, 116, 820, 1680, 12045),
    ),
    "OTL circuit": Function(otl_circuit, (50, 25, 0.5, 1.2, 0.25, 50), (150, 70, 3, 2.5, 1.2, 300)),
    "piston": Function(piston, (30, 0.005, 0.002, 1e3, 9e4, 290, 340), (60, 0.02, 0.01, 5e3, 11e4, 296, 360)),
    "wing weight": Function(
        wing_weight,
        (150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025),
        (200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08),
    ),
    "Ishigami": _cube(ishigami, 3, -np.pi, np.pi),
    "Franke": _cube(franke, 2),
    "Friedman": _cube(friedman, 5),
    "Müller-Brown": Function(mueller_brown, (-1.5, -0.5), (1.2, 2)),
    "robot arm": Function(robot_arm, (0,) * 8, (2 * np.pi,) * 4 + (1,) * 4),
}
HARD = {
    "a kink": _cube(lambda a, b, c: jnp.abs(a + b / 2 - 0.7) + jnp.sin(3 * c) / 2, 3),
    "kinks along the axes": _cube(sobol_g, 4),
    "a jump": _cube(lambda a, b, c: (a + b > 0.9) + a * c + jnp.sin(2 * b), 3),
    "4 of 20 inputs": _cube(lambda *x: jnp.sin(4 * x[2] * x[7]) + jnp.exp(x[11]) * x[16] ** 2, 20),
    "5% noise": dataclasses.replace(_cube(friedman, 5), noise=0.05),
}
HELD_OUT = {
    "Branin": Function(branin, (-5, 0), (10, 15)),
    "Hartmann": _cube(hartmann, 3),
    "Dette-Pepelyshev": _cube(dette_pepelyshev, 3),
    "Currin": _cube(currin, 2),
    "Park": _cube(park, 4),
    "Gramacy-Lee": _cube(gramacy_lee, 6),
    "Rosenbrock": _cube(rosenbrock, 4, -2, 2),
    "cantilever": Function(cantilever, (2.6e7, 300, 800, 2, 2), (3.2e7, 700, 1200, 4, 4)),
    "oscillatory": _cube(lambda *x: jnp.cos(1 + 2.5 * _genz_argument(x)), 5),
    "corner peak": _cube(lambda *x: (1 + _genz_argument(x) / 2) ** -7, 6),
    "product peak": _cube(lambda *x: jnp.prod(1 / (0.16 + (jnp.array(x) - 0.4) ** 2)), 4),
    "a cone": _cube(lambda a, b, c: jnp.sqrt((a - 0.4) ** 2 + (b - 0.6) ** 2) + jnp.maximum(c - 0.5, 0), 3),
}
"""None of these chose a default."""
