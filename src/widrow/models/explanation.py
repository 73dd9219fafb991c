"""Each column's part of a score, measured from a typical row.

For a linear rule, feature j's part is exactly w[j]·(x[j] − typical[j]). For any other it is the
baseline Shapley value: the change in the score when the column takes its own cell in place of the
typical one, averaged over orders of the columns. A few orders are drawn, each with its reverse,
which is exact unless three or more columns interact.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from widrow.arrays import Floats, Integers
from widrow.display import figure
from widrow.errors import InputError
from widrow.features.columns import Columns
from widrow.features.encode import ExpandedRows
from widrow.features.report import sources
from widrow.io.table import position_names
from widrow.jit import kernel
from widrow.memory import require_memory
from widrow.models.batch import EncodedBatch
from widrow.models.forecast import FAR
from widrow.models.state import State
from widrow.rules.core.learner import Learner, LinearLearner, predict_batch
from widrow.rules.core.rows import Batch, SparseRows, as_sparse
from widrow.rules.core.scalers import Centred, Scaled
from widrow.rules.protocols import RemembersRows, covariance_of, pairs_of, score_scale

_ORDERS, _CHUNK_ENTRIES, _MOST_VARIED = 4, 1 << 18, 200
_RANKS = np.linspace(0.02, 0.98, 25)
_NORMAL = special.ndtri(_RANKS)


class Effect(NamedTuple):
    """How a typical row's score changes with one column's value."""

    name: str
    values: list[str]
    changes: Floats
    is_numeric: bool
    importance: float
    """The standard deviation of the changes."""


class Explainer:
    """A state's score as a function of sparse rows, and what is typical of the rows it learned."""

    def __init__(self, state: State) -> None:
        self._state, columns, learner = state, state.columns, state.learner
        is_linear = isinstance(learner, LinearLearner) and not pairs_of(learner)
        self._weights = state.coefficients()[:, 1 : 1 + columns.features] if is_linear else None
        self._numbers = np.sort(np.array(columns.number_features(), np.int64))
        self._sample = np.empty((0, 0))
        """Some learned rows' numbers, if the rule remembers any."""
        self._shares, self._spreads = _moments(learner, columns.features)
        self._typical = self._shares.copy()
        if isinstance(learner, RemembersRows):
            self._recall(learner)
        for term in columns.unlisted():
            self._typical[term.features()] = 0.0

    def _recall(self, learner: RemembersRows) -> None:
        """Such a rule knows no blend of levels, so take medians, and each commonest level."""
        self._sample, shares = learner.remembered()
        self._shares = shares[: len(self._shares)]
        for j, cells in zip(self._numbers, self._sample.T, strict=False):
            self._typical[j] = np.median(known) if len(known := cells[~np.isnan(cells)]) else 0.0
        for term in self._state.columns.categories.values():
            if features := list(term.features()):
                self._typical[features[self._shares[features].argmax()]] = 1.0

    def parts(self, feed: EncodedBatch, scores: Floats, outputs: Integers) -> dict[str, Floats]:
        """Return `base` and each column's part of the score of each row's chosen output."""
        columns, count = self._state.columns, feed.count
        names, term_of, shares = _terms(columns)
        require_memory(24 * count * (1 + max(shares.shape)), "This explanation", "Use fewer rows.")
        if "base" in names:
            raise InputError("A result has this name too. Rename the column.", column="base")
        rows, terms = _entries(feed, term_of)
        if self._weights is None:
            by_term = np.zeros((count, shares.shape[0]))
            step = _CHUNK_ENTRIES // (1 + len(terms) // max(count, 1) + len(self._numbers)) + 1
            for i in range(0, count, step):
                own = slice(rows.indptr[i], rows.indptr[min(i + step, count)])
                chunk = rows[i : i + step], terms[own], term_of, outputs[i : i + step]
                self._shapley(*chunk, by_term[i : i + step])
        else:
            row_of = np.repeat(np.arange(count), np.diff(rows.indptr))
            products = rows.data * self._weights[outputs[row_of], rows.indices]
            by_term = sparse.coo_array((products, (row_of, terms)), (count, shares.shape[0]))
            typical = [
                np.bincount(term_of, w * self._typical, shares.shape[0]) for w in self._weights
            ]
            by_term = by_term.toarray() - np.array(typical)[outputs]
        parts = np.asarray(by_term @ shares)
        if "offset" in columns.roles:
            parts[:, names.index(columns.roles["offset"])] += feed.offsets
        score = scores[np.arange(count), outputs] / score_scale(self._state.learner)
        parts[np.isnan(score)] = math.nan
        return {"base": score - parts.sum(axis=1), **dict(zip(names, parts.T, strict=True))}

    def _shapley(
        self, rows: Any, terms: Integers, term_of: Integers, outputs: Integers, out: Floats
    ) -> None:
        """Write rows × terms. `terms` has that of each entry, and `term_of` of each feature."""
        count, usual = len(outputs), np.flatnonzero(self._typical)
        every = np.arange(count)
        # Each row has its own entries and then the typical ones, and each step picks among them.
        row_of = np.append(np.repeat(every, np.diff(rows.indptr)), np.repeat(every, len(usual)))
        order = np.argsort(row_of, kind="stable")
        row_of, is_own = row_of[order], order < len(terms)
        values = np.append(rows.data, np.tile(self._typical[usual], count))[order]
        features = np.append(rows.indices, np.tile(usual, count))[order]
        terms = np.append(terms, np.tile(term_of[usual], count))[order]

        def score(has_own: Any) -> Floats:
            kept = has_own[terms] == is_own
            starts = np.searchsorted(row_of[kept], np.arange(count + 1))
            return self._scores(values[kept], features[kept], starts)[every, outputs]

        random, is_used = np.random.default_rng(0), np.isin(range(out.shape[1]), terms)
        orders = [random.permutation(out.shape[1]) for _ in range(_ORDERS)]
        for order in *orders, *(order[::-1] for order in orders):
            before = score(has_own := np.zeros(out.shape[1], np.bool_))
            for term in order[is_used[order]]:
                has_own[term] = True
                after = score(has_own)
                out[:, term] += (after - before) / (2 * _ORDERS)
                before = after

    def effects(self, classes: list[Any]) -> list[Effect]:
        """Return each column's, the most important first, on the output that it moves most."""
        found, usual = [], np.flatnonzero(self._typical)
        origin = self._scores(self._typical[usual], usual, np.array([0, len(usual)]))
        for name, values, features, cells, shares in self._variations():
            rest = np.setdiff1d(usual, features)
            rows = np.hstack([cells, np.tile(self._typical[rest], (len(cells), 1))])
            places = np.tile(np.append(features, rest), len(rows))
            changes = self._scores(rows.ravel(), places, rows.shape[1] * np.arange(len(rows) + 1))
            changes -= origin
            if changes.shape[1] > 1:  # what moves all the classes alike changes no answer
                changes -= changes.mean(axis=1, keepdims=True)
            weights = (np.ones(len(rows)) if shares is None else shares) + 1e-300
            deviations = changes - np.average(changes, 0, weights)
            spreads = np.sqrt(np.average(deviations**2, 0, weights))
            spreads /= _NORMAL.std() if shares is None else 1.0  # the grid lacks the tails
            k = int(spreads.argmax())
            name += f" → {classes[k]}" if len(spreads) > 1 else ""
            found.append(Effect(name, values, changes[:, k], shares is None, spreads[k]))
        return sorted(found, key=lambda effect: -effect.importance)

    def _variations(self) -> Iterator[tuple[str, list[str], Any, Floats, Floats | None]]:
        """Yield a column's name, some values, its features, their cells, and the levels' shares."""
        columns = self._state.columns
        sizes = (
            self._spreads if self._weights is None else self._spreads * abs(self._weights).max(0)
        )
        width, monomials = columns.matrix_width, columns.monomials()
        numeric = np.arange(width) if width else np.array([*columns.numeric.values()], np.int64)
        names, centres = list(columns.numeric), columns.numbers.centres()
        for j in np.argsort(-sizes[numeric], kind="stable")[:_MOST_VARIED].tolist():
            grid, are_real = self._grid(numeric[j])
            own = {k: feature for k, feature in monomials.items() if j in k} or {(j,): j}
            factors = ([grid if i == j else self._typical[numeric[i]] for i in k] for k in own)
            cells = np.column_stack([math.prod(each) for each in factors])
            values = [figure(float(f"{v:.4g}")) for v in grid + (0 if width else centres[j])]
            values = values if are_real else [f"{z:+.0f} SD" for z in _NORMAL]
            yield f"x{j}" if width else names[j], values, [*own.values()], cells, None
        for name, term in columns.categories.items():
            levels = sorted(term.levels, key=lambda k: -self._shares[term.levels[k]])[:_MOST_VARIED]
            if features := list(term.features()):
                cells = np.equal.outer([term.levels[k] for k in levels], features).astype(float)
                yield name, levels, features, cells, cells @ self._shares[features]
        for hashed in columns.unlisted():  # words and hashed levels, which have no names
            slots = np.array(hashed.features(), np.int64)
            ranks = np.abs(sizes if self._weights is not None else self._shares)[slots]
            slots = slots[np.argsort(-ranks, kind="stable")[:_MOST_VARIED]]
            if len(slots):
                yield hashed.name, [""] * len(slots), slots, np.eye(len(slots)), self._shares[slots]

    def _grid(self, feature: int) -> tuple[Floats, bool]:
        """Return a number's quantiles, and whether it has really had those values.

        Without rows, take it for 0/1 if that fits its moments, and else for normal.
        """
        mean, spread = self._typical[feature], self._spreads[feature]
        if (place := np.searchsorted(self._numbers, feature)) < self._sample.shape[1]:
            cells = self._sample[:, place]
            if len(cells := cells[~np.isnan(cells)]):
                return np.quantile(cells, _RANKS, method="nearest"), True
        if math.isclose(spread**2, mean * (1 - mean), rel_tol=1e-6) and spread:
            return np.array([0.0, 1.0]), True
        return np.asarray(mean + spread * _NORMAL), False

    def _scores(self, values: Floats, features: Integers, starts: Integers) -> Floats:
        """Return rows × outputs, less any constant, for rows that are far from the latest ones."""
        learner, count = self._state.learner, len(starts) - 1
        if self._weights is not None:
            rows = sparse.csr_array((values, features, starts), (count, self._weights.shape[1]))
            return np.asarray(rows @ self._weights.T)
        rows = SparseRows(values, features.astype(np.uint32), starts.astype(np.uint64))
        batch = Batch(rows, scores := np.empty((count, learner.outputs)), np.empty(0), scores)
        (_predict_far if isinstance(learner, RemembersRows) else predict_batch)(learner, batch)
        return scores / score_scale(learner)


@kernel
def _predict_far(learner: Learner, batch: Batch) -> None:
    for i in range(len(batch.scores)):
        learner.predict_ahead(batch.rows.row(i), FAR, batch.scores[i])


def _moments(learner: Learner, features: int) -> tuple[Floats, Floats]:
    """Return each feature's mean and standard deviation, or 0 and 1 if the learner keeps none."""
    means, scaler = np.zeros(features), getattr(learner, "scaler", None)
    if isinstance(scaler, Scaled):
        count = scaler.count[0] if isinstance(scaler, Centred) else learner.rows[0]
        means = scaler.shift + scaler.means if isinstance(scaler, Centred) else means
        return means[:features], np.sqrt(scaler.squares[:features] / max(count, 1))
    if (covariance := covariance_of(learner)) and (stats := covariance.stats.of(0)).weight_sum:
        upper, pivots = stats.factor.unit_upper(), stats.factor.diagonal[1 : 1 + features]
        variances = pivots @ upper[1:, 1:] ** 2 / stats.weight_sum
        return learner.constant * (stats.shift + upper[0])[1:], np.sqrt(variances)
    return means, np.ones(features)


def _terms(columns: Columns) -> tuple[list[str], Integers, Any]:
    """Return the inputs' names, each feature's term, and each term's share for each input.

    The terms are the indicators, then the bags, and then each number and product. One of several
    columns is shared equally among them.
    """
    if width := columns.matrix_width:
        return position_names(width), np.arange(width), sparse.eye_array(width, format="csr")
    made = {k: v for k, v in sources(columns).items() if columns.inputs.get(k) != "cluster"}
    place = {name: j for j, given in enumerate(made) for name in made[given]}
    numeric, indicators = list(columns.numeric), columns.indicators()
    others = [term for term in columns.terms if not term.is_listed and term not in indicators]
    terms = [(term.columns, term.features()) for term in (*indicators, *others)]
    terms += [(tuple(numeric[j] for j in k), [f]) for k, f in columns.monomials().items()]
    term_of, shares = np.zeros(columns.features, np.int64), np.zeros((len(terms), len(made)))
    for k, (names, features) in enumerate(terms):
        term_of[features] = k
        np.add.at(shares[k], [place[name] for name in names], 1 / len(names))
    return list(made), term_of, shares


def _entries(feed: EncodedBatch, term_of: Integers) -> tuple[Any, Integers]:
    """Return the rows as a sparse matrix, and each entry's term."""
    rows = feed.rows
    if isinstance(rows, ExpandedRows):  # hashed columns share features, so keep their entries apart
        rows = replace(rows, distinct=len(rows.carriers))
    found = as_sparse(rows, feed.count)
    starts, terms = found.starts.astype(np.int64), term_of[found.features]
    if isinstance(rows, ExpandedRows):
        i, j = np.nonzero(is_set := rows.levels >= 0)
        terms[starts[i] + len(rows.centre) + len(rows.factors) + is_set.cumsum(1)[i, j] - 1] = j
    shape = feed.count, len(term_of)
    return sparse.csr_array((found.values, found.features.astype(np.int64), starts), shape), terms
