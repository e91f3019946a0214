"""The tuned transport solver: damped Newton steps on the smoothed dual.

With far fewer sites than rows the dual has few unknowns, so a Newton step costs about one pass
over the rows. The smoothing falls while only a sample of the rows is read, and the last few steps
read them all.
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Scalar, pytree
from jalbounds.core.transport.blocks import block
from jalbounds.core.transport.bracket import Plan, Problem, certify, site_loads
from jalbounds.core.transport.sinkhorn import cost_scales

MOST_NEWTON_SITES = 2048
"""Beyond this the Hessian is too large, and Sinkhorn steps with momentum take over."""

_SAMPLE_ROWS_A_SITE = 20
_SMOOTHING_SHARE = 0.5  # Of the gap allowed; the rest is for rounding the plan.
_LATE_SMOOTHING_SHARE = 0.85  # On all rows, a new epsilon costs more steps than it saves.
_STALLED_DAMPING = 1e7
_ATTEMPTS = 6
_TRUSTED_STEP = 5.0


@pytree
class _Sweep:
    """What one pass over some blocks learns about a potential."""

    dual: jax.Array
    transform: jax.Array
    cost: jax.Array
    loads: jax.Array
    overlap: jax.Array
    """Row `j` sums the plan's rows whose best site is `j`. Its graph Laplacian is near the Hessian."""


@pytree
class _State:
    potential: jax.Array
    sweep: _Sweep
    step: jax.Array
    epsilon: jax.Array
    damping: jax.Array
    blocks: jax.Array
    new_stage: jax.Array
    """`epsilon` or `blocks` changed, so the last dual value is not comparable."""
    done: jax.Array
    iterations: jax.Array


def solve(problem: Problem, rtol: Scalar, max_iterations: int) -> tuple[Plan, jax.Array]:
    """A certified plan, and the number of steps taken."""
    blocks, block_size = problem.a.shape
    sites = len(problem.b)
    matrix, a = problem.cost(block(problem.rows, 0)), problem.a[0]
    a = jnp.where(a.sum() > 0, a / a.sum(), 1 / block_size)
    nearest, independent = cost_scales(matrix, a, problem.b)
    slack = jnp.sum(a * problem.cost.slack(block(problem.rows, 0), matrix))
    epsilon = jnp.maximum(0.1 * (independent - nearest), 0.01 * independent)
    potential = jnp.zeros(sites)

    few = -(-_SAMPLE_ROWS_A_SITE * sites // block_size)
    sample = jnp.where((2 * few <= blocks) & (problem.a[:few].sum() > 0.2 * few / blocks), few, blocks)
    zero = jnp.zeros(())
    state = _State(
        potential=potential,
        sweep=_empty_sweep(sites),
        step=jnp.zeros(sites),
        epsilon=epsilon,
        damping=zero + 0.3,
        blocks=sample,
        new_stage=jnp.asarray(True),
        done=jnp.asarray(False),
        iterations=jnp.zeros((), int),
    )

    # The steps only predict the gap. If the certified one is wider, aim lower and go on.
    def attempt(carry: tuple[_State, Plan, jax.Array]) -> tuple[_State, Plan, jax.Array]:
        state, best, attempts = carry
        target, caution = 0.95 * rtol * 0.8**attempts, 3.0**attempts
        state = jax.lax.while_loop(
            lambda state: ~state.done & (state.iterations < max_iterations),
            lambda state: _advance(problem, state, target, caution, independent, slack),
            dataclasses.replace(state, done=jnp.asarray(False)),
        )
        loads = jax.lax.cond(
            (state.blocks == blocks) & ~state.new_stage,
            lambda: state.sweep.loads,
            lambda: site_loads(problem, state.potential, state.epsilon),
        )
        plan = certify(problem, state.potential, state.epsilon, loads)
        best = optax.tree.where(best.upper - best.lower < plan.upper - plan.lower, best, plan)
        return state, best, attempts + 1

    def unfinished(carry: tuple[_State, Plan, jax.Array]) -> jax.Array:
        state, best, attempts = carry
        spent = (attempts >= _ATTEMPTS) | (state.iterations >= max_iterations)
        return (attempts == 0) | ~(best.within(rtol) | best.vanishes | spent)

    nothing = Plan(potential, epsilon, problem.b, problem.b, zero, zero + jnp.inf, zero, zero)
    state, plan, _ = jax.lax.while_loop(unfinished, attempt, (state, nothing, jnp.zeros((), int)))
    return plan, state.iterations


def _advance(
    problem: Problem, state: _State, rtol: Scalar, caution: Scalar, independent: jax.Array, slack: jax.Array
) -> _State:
    """Try the pending step, keep it if the dual rose, and plan the next one."""
    b, blocks = problem.b, len(problem.a)
    precision = jnp.finfo(b.dtype).eps
    trial = state.potential + state.step
    trial -= jnp.sum(b * trial)
    tried = _sweep(problem, trial, state)
    noise = 2 * precision * (jnp.abs(tried.dual) + jnp.sum(b * jnp.abs(trial)))
    accepted = state.new_stage | (tried.dual >= state.sweep.dual - noise)
    potential, sweep = optax.tree.where(accepted, (trial, tried), (state.potential, state.sweep))
    damping = state.damping * jnp.where(state.new_stage, 1.0, jnp.where(accepted, 0.5, 8.0))

    misplaced = jnp.abs(sweep.loads - b).sum() / 2
    lower = sweep.transform + jnp.sum(b * potential)
    smoothing = sweep.cost - sweep.transform - jnp.sum(sweep.loads * potential)
    # Misplaced mass is spread at about the cost of a random site.
    repair = caution * misplaced * jnp.maximum(independent - lower, 0.2 * independent)
    allowed = jnp.maximum(
        rtol * lower - jnp.minimum(2 * slack, rtol * lower / 3), problem.rounding * independent
    )
    on_all_rows = state.blocks == blocks
    done = on_all_rows & ((smoothing + repair <= allowed) | (damping > _STALLED_DAMPING))

    settled = ~done & (misplaced < 0.1) & (~on_all_rows | (repair < smoothing))
    sharpen = settled & (
        smoothing > jnp.where(on_all_rows, _LATE_SMOOTHING_SHARE, _SMOOTHING_SHARE) * allowed
    )
    sharpen &= state.epsilon > 100 * precision * independent
    # The smoothing's cost falls about as epsilon squared.
    factor = jnp.clip(jnp.sqrt(0.9 * _SMOOTHING_SHARE * allowed / smoothing), 0.35, 0.9)
    widen = ~on_all_rows & ((settled & (~sharpen | (factor > 0.5))) | (damping > 100))

    last = jnp.where(accepted, state.step / state.epsilon, 0.0)
    if len(b) <= MOST_NEWTON_SITES:
        step = _newton_step(b, sweep, damping * misplaced, last)
    else:
        ratio = jnp.where(b > 0, b / jnp.maximum(sweep.loads, 1e-3 * b), 1.0)
        step = jnp.log(ratio) + jnp.where(state.new_stage, 0.0, 0.9 * last)
    return _State(
        potential=potential,
        sweep=sweep,
        step=state.epsilon * step,
        epsilon=jnp.where(sharpen, factor * state.epsilon, state.epsilon),
        damping=jnp.where(sharpen | widen, 0.3, jnp.maximum(damping, 1e-6)),
        blocks=jnp.where(widen, blocks, state.blocks),
        new_stage=sharpen | widen,
        done=done,
        iterations=state.iterations + 1,
    )


def _newton_step(b: jax.Array, sweep: _Sweep, damping: jax.Array, last: jax.Array) -> jax.Array:
    """The step that follows `last`, both in units of epsilon."""
    precision = jnp.finfo(b.dtype)
    size = jnp.where(b > 0, jnp.maximum(jnp.maximum(b, sweep.loads), precision.tiny**0.5), 1.0)
    shared = (sweep.overlap + sweep.overlap.T) * (1 - jnp.eye(len(b)))
    diagonal = shared.sum(1) + jnp.maximum(damping, 10 * precision.eps) * size
    # Conjugate gradients, because LAPACK's threads stall for seconds on a busy machine.
    step, _ = jax.scipy.sparse.linalg.cg(
        lambda direction: diagonal * direction - matmul(shared, direction),
        b - sweep.loads,
        M=lambda residual: residual / diagonal,
        tol=0.01,
        maxiter=min(2 * len(b) + 10, 300),
    )
    step = jnp.nan_to_num(step)
    step -= jnp.sum(b * step)
    # Loads grow exponentially, so long steps overshoot. A lone site that keeps its direction may speed up.
    trusted = jnp.maximum(_TRUSTED_STEP, last * jnp.sign(step))
    return trusted * jnp.clip(jnp.arcsinh(step / trusted), -4, 4)


def _empty_sweep(sites: int) -> _Sweep:
    zero = jnp.zeros(())
    overlap = jnp.zeros((sites, sites) if sites <= MOST_NEWTON_SITES else ())
    return _Sweep(zero, zero, zero, jnp.zeros(sites), overlap)


def _sweep(problem: Problem, potential: jax.Array, state: _State) -> _Sweep:
    """Read the first `state.blocks` blocks, as if they were the whole pool."""

    def add_block(index: jax.Array, total: _Sweep) -> _Sweep:
        matrix, a = problem.cost(block(problem.rows, index)), problem.a[index]
        transform, kernel = problem.soften(matrix, potential, state.epsilon)
        partition = kernel.sum(1)

        overlap = total.overlap
        if overlap.ndim:
            # Pairs with the row's best site stand for all pairs, at a twentieth of the work. argmax is slow.
            best = jnp.where(kernel == 1, jnp.arange(len(potential), dtype=a.dtype)[None, :], 0).max(1)
            # The best site's share is exact for two sites. Among many, a weight of 1/2 or less oscillates.
            share = a / partition * jnp.maximum(1 / partition, 0.65)
            overlap = overlap.at[best.astype(int)].add(kernel * share[:, None])
        return _Sweep(
            total.dual + jnp.sum(a * (transform - state.epsilon * jnp.log(partition))),
            total.transform + jnp.sum(a * transform),
            total.cost + jnp.sum(a / partition * jnp.sum(kernel * matrix, 1)),
            total.loads + matmul(a / partition, kernel),
            overlap,
        )

    total = jax.lax.fori_loop(0, state.blocks, add_block, _empty_sweep(len(potential)))
    masses = jnp.cumsum(problem.a.sum(1))
    mean = jax.tree.map(lambda part: part / masses[state.blocks - 1], total)
    return dataclasses.replace(mean, dual=mean.dual + jnp.sum(problem.b * potential))
