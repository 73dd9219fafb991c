"""Bringing a model file of an earlier version up to the present one.

A migration is a pure function from one version's header and arrays to the next one's. It knows
those two formats and nothing of the code, which may have changed since. Whatever it returns is
checked as any file is.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.persist.schema import Arrays

Header = dict[str, Any]
Keys = dict[str, str | tuple[str, ...]]
"""Each old key's new one. A tuple splits the array along its second axis, or its only one."""


def _under(old: str, new: str, keys: Keys) -> Keys:
    """Return the keys of a record that moves from the prefix `old` to the prefix `new`."""
    return {
        f"{old}.{key}": f"{new}.{to}" if isinstance(to, str) else tuple(f"{new}.{t}" for t in to)
        for key, to in keys.items()
    }


# Version 1 to 2. The keys of version 1, on the left, were attribute paths.

_SCALER: Keys = {
    "squares": "sum_squares",
    "nonzeros": "nonzero_counts",
    "shift": "shift",
    "means": "means",
    "count": "count",
}
_SGD: Keys = {
    "updates": "updates",
    "largest_target": "max_target",
    "largest_gain": "max_gain",
    "gathered": "batch_sum",
    "pending": "batch_rows",
    "velocity": "velocity",
    "means": "averaged_weights",
    "scale": "weight_scale",
    "scale_sum": "weight_scale_sum",
    "debt": "l1_total",
    "paid": "l1_applied",
    "corrections": "average_corrections",
}
_IMPLICIT_SGD: Keys = {
    "trails": "average_corrections",
    "mass": "average_weight_sum",
    "entries": "nonzero_inputs",
    "mean_weight": "mean_sample_weight",
    "gains": "calibration.scales",
    "gain_curvatures": "calibration.scale_curvatures",
}
_FACTOR: Keys = {"uppers": "upper", "diagonals": "diagonal", "thetas": "theta"}
_STATISTICS: Keys = {"uppers": "upper", "vectors": "vectors", "totals": "totals"}
_RLS: Keys = {
    **_under("pile", "statistics", _STATISTICS),
    **_under("unseen", "unseen_class", _STATISTICS),
    "solutions": "coefficients",
    "solved_at": "solved_at",
    "fading": "decay",
    "clock": "clock",
    "scatter.sums": "sandwich_meat.sums",
    "scatter.means": "sandwich_meat.means",
    "scatter.mass_and_count": "sandwich_meat.weight_and_count",
    "inputs": "window_inputs",
    "targets": "window_targets",
    "row_weights": "window_sample_weights",
    "times": "window_times",
    "ends": "window_bounds",
}
_NEWTON: Keys = {
    **_under("factors", "precision", _FACTOR),
    **_under("optimum", "fit_hessian", _STATISTICS),
    "fitted_at": "fitted_at",
    "applied": "prior_variances",
}
_KERNEL_METHODS: Keys = {
    "dictionary.basis.metric.gamma": "dictionary.basis.kernel.gamma",
    "dictionary.basis.metric.centre": "dictionary.basis.kernel.centre",
    "dictionary.basis.metric.precisions": "dictionary.basis.kernel.precisions",
    "dictionary.basis.size": "dictionary.basis.size",
    "dictionary.basis.blocks": "dictionary.basis.rows",
    "dictionary.basis.lower": "dictionary.basis.cholesky",
    "dictionary.basis.inverse_diagonal": "dictionary.basis.inverse_diagonal",
    "dictionary.means": "dictionary.means",
    "dictionary.covariance": "dictionary.covariance",
    "dictionary.masses": "dictionary.row_precisions",
    "dictionary.cheapest": "dictionary.eviction_threshold",
    "next_review": "next_rescale",
    "recent": "mean_squared_error",
}
_SVM: Keys = {
    **_under("critic.spread", "output.target_scaler", _SCALER),
    "critic.sharpness": "output.platt_scale",
    "precisions": "precisions",
    "vectors": "support_vectors",
    "later": "online_support_count",
    "fitted": "support_vectors",
    "betas": "dual_coefficients",
}
_MLP: Keys = {
    "first": "input_layer",
    "middle": "hidden_layers",
    "last": "output_layer",
    "blends": "seed_blends",
    "energies": "hidden_squared_gradients",
    "last_energies": "output_squared_gradients",
    "counts": "counters",
}
_LEARNER: Keys = {
    "origin": "offset",
    "rows": "rows_seen",
    "weights": "weights",
    **_under("scaler", "scaler", _SCALER),
    **_under("spread", "target_scaler", _SCALER),
    **_SGD,
    **_IMPLICIT_SGD,
    **_RLS,
    **_NEWTON,
    **_KERNEL_METHODS,
    **_SVM,
    **_MLP,
}
_FIR: Keys = {
    "weights": "weights",
    "throttle.state": "step_control.state",
    "throttle.opening": "step_control.initial_power",
    "gathered": "batch_sum",
    "pending": "batch_rows",
    "gram": "gram",
    "errors": "errors",
    "is_learned": "is_learned",
    "filled": "block_samples",
    "power.leaks": "power.leak_guard",
    **_FACTOR,
    "energies": "input_energies",
    "masses": "input_counts",
    "recents": "recent_energies",
    "guarded_for": "guarded_for",
    **_under("learner", "learner", _LEARNER),
}
_KEYS_1_TO_2: Keys = {
    "start": "start",
    "means.sums": "imputer.sums",
    "means.gaps": "imputer.missing_counts",
    "means.rows": "imputer.rows_seen",
    "head.totals": "metrics.sums",
    "head.count_and_sum": ("metrics.target_count", "metrics.target_sum"),
    "head.counts": "metrics.class_counts",
    "line.past": "delay_line.samples",
    "line.totals": "delay_line.error_sums",
    **_under("learner", "learner", _LEARNER),
    **_under("adapter", "filter", _FIR),
}


def _from_1_to_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    if header["state"] is None:
        return header, _renamed(arrays, _KEYS_1_TO_2)
    is_filter = header["task"] == "filter"
    rule = header["settings" if is_filter else "state"]["rule"]
    prefix = "adapter.learner." if is_filter else "learner."
    learner = {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
    for convert in _LEARNER_STEPS:
        learner |= convert(learner, rule, header["state"]["room"])
    arrays = arrays | {prefix + key: array for key, array in learner.items()}
    if "adapter.throttle.state" in arrays:  # it gains the errors' excess power
        arrays["adapter.throttle.state"] = np.pad(arrays["adapter.throttle.state"], (0, 1))
    if "adapter.uppers" in arrays:
        arrays["adapter.uppers"] = _square(arrays["adapter.uppers"])
    state = _rekeyed(header["state"], room="capacity")
    if header["task"] == "classify" and rule.startswith("SVM("):
        state["rule"] = rule.removesuffix(")") + ", multiclass='ovr')"  # its only coding then
    if not is_filter and _counted_weights(learner, header["task"]):
        header = header | {"settings": header["settings"] | {"frequency_weights": True}}
    for key in (key for key in arrays if key.endswith(("pile.totals", "optimum.totals"))):
        arrays[key] = _with_log_weights(arrays[key])
    if header["task"] == "classify" and rule.startswith(("Newton(", "ImplicitSGD(")):
        state["rule"] = rule.removesuffix(")") + ", multiclass='ovr')"  # their only coding then
    renamed = _renamed(arrays, _KEYS_1_TO_2)
    if not is_filter:
        labels = state["labels"]
        state["labels"] = labels and _rekeyed(labels, places="classes", vacant="placeholder")
        state["columns"], rings = _as_terms(state["columns"], header["settings"], arrays)
        renamed |= rings
    return header | {"state": state}, renamed


def _counted_weights(old: Arrays, task: str) -> bool:
    """Whether sample weights counted as rows: in a classifier, or if they were all whole."""
    totals = old.get("pile.totals", old.get("optimum.totals", np.zeros((1, 5))))
    _, _, weight_sum, count, fractions = totals[0]
    if "ends" in old:  # a window counts its own
        (fractions,) = old["fractions"].tolist()
    return bool((fractions < 1 or task == "classify") and weight_sum != count)


def _with_log_weights(totals: NDArray[Any]) -> NDArray[Any]:
    """Replace the count of fractional weights by Σ log(weight), which is known only if it is 0."""
    is_unweighted = (totals[:, 2] == totals[:, 3]) & (totals[:, 4] == 0)
    return np.column_stack([totals[:, :4], np.where(is_unweighted, 0.0, np.nan)])


def _as_terms(columns: Header, settings: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Turn version 1's one record of the columns into a list of terms, and the lags' arrays."""
    # The earliest files of version 1 lack these keys.
    absent: Header = {"dates": {}, "hashed": [], "slots": [], "interactions": [], "crossed": []}
    old = absent | columns
    numeric, categories, slots = old["numeric"], old["categories"], dict(old["slots"])
    terms: list[Header] = [
        {"kind": "numbers", "features": [*numeric.items()], "centre": old["centre"]},
        {"kind": "products", "features": old["products"]},
        {"kind": "absent_keys", "is_vocabulary": True},  # an absent key was always 0
    ]
    rings = {}
    if steps := settings.get("lags"):
        terms.append({"kind": "lags", "steps": steps, "series": [["", 0]]})
        rings = {"terms.3.rows": np.array([old["lags"]], np.int64)}
        rings["terms.3.rings"] = np.array([[arrays["lags"]]] * 2)
    terms += [{"kind": "date_parts", "columns": [k], "orders": v} for k, v in old["dates"].items()]
    for name, levels in categories.items():
        terms.append({"kind": "one_hot", "columns": [name], "levels": [*levels.items()]})
    features = {k: {j} for k, j in numeric.items()} | {k: set[int]() for k in old["hashed"]}
    features |= {name: {*levels.values()} for name, levels in categories.items()}
    for names in [[name] for name in old["hashed"]] + old["interactions"]:
        carrier = next((name for name in names if name in numeric), None)
        term = {"columns": names, "carrier": carrier}
        if not features.keys() >= {*names} or numeric.keys() >= {*names}:
            continue
        if {*names} & {*old["hashed"]}:
            terms.append(term | {"kind": "hashed", "first_slot": slots[carrier]})
        else:
            first, second = map(features.__getitem__, names)
            pairs = [[(a, b), j] for (a, b), j in old["crossed"] if a in first and b in second]
            terms.append(term | {"kind": "cross", "pairs": pairs})
    uses = {"date": old["dates"], "hashed": old["hashed"], "categorical": categories}
    inputs = [[k, next((u for u in uses if k in uses[u]), "numeric")] for k in old["inputs"]]
    kept = {key: old[key] for key in ("is_named", "interactions", "left_out")}
    added = {"matrix_width": old["unlisted"], "room": 2**62, "is_raw": False, "roles": []}
    return kept | added | {"inputs": inputs, "terms": terms}, rings


def _trim_factors(old: Arrays, rule: str, room: int) -> Arrays:
    """Drop the SIMD padding of Newton's factors."""
    return {"factors.uppers": _square(old["factors.uppers"])} if "factors.uppers" in old else {}


def _trim_window(old: Arrays, rule: str, room: int) -> Arrays:
    """Keep the rows of RLS's ring that are in the window, the oldest first."""
    if "ends" not in old:
        return {}
    (oldest, stop, _), length = old["ends"].tolist(), len(old["times"])
    slots = (oldest + np.arange(length)[: stop - oldest]) % max(length, 1)
    rows = {key: old[key][slots] for key in ("inputs", "row_weights", "times")}
    return rows | {"targets": old["targets"][:, slots]}


def _trim_dictionary(old: Arrays, rule: str, room: int) -> Arrays:
    """Drop the places of a kernel method's dictionary that hold no row."""
    if "dictionary.basis.size" not in old:
        return {}
    n = old["dictionary.basis.size"].item()
    return {
        "dictionary.basis.blocks": _unblocked(old["dictionary.basis.blocks"])[:n],
        "dictionary.basis.lower": old["dictionary.basis.lower"][:n, :n],
        "dictionary.basis.inverse_diagonal": old["dictionary.basis.inverse_diagonal"][:n],
        "dictionary.means": old["dictionary.means"][:, :n],
        "dictionary.covariance": old["dictionary.covariance"][:n, :n],
        "dictionary.masses": old["dictionary.masses"][:n],
    }


def _trim_support_vectors(old: Arrays, rule: str, room: int) -> Arrays:
    """Drop the places for an SVM's support vectors that hold none."""
    if "fitted" in old:
        return {"fitted": _unblocked(old["fitted"])[:room]}
    return {"vectors": old["vectors"][: room + old["later"].item()]} if "later" in old else {}


def _trim_layers(old: Arrays, rule: str, room: int) -> Arrays:
    """Flatten an MLP's hidden layers, each of which was padded to the widest."""
    if "middle" not in old or not (hidden := re.search(r"hidden=\((.*?)\)", rule)):
        return {}
    widths = np.array([int(width) for width in re.findall(r"\d+", hidden[1])])
    is_unit = np.arange(old["energies"].shape[1]) < widths[:, None]
    is_input = np.arange(old["middle"].shape[2]) <= widths[:-1, None]
    is_weight = is_unit[1:, :, None] & is_input[:, None, :]
    return {"middle": old["middle"][is_weight], "energies": old["energies"][is_unit]}


_LEARNER_STEPS = _trim_factors, _trim_window, _trim_dictionary, _trim_support_vectors, _trim_layers
"""Each takes a learner's arrays by their version 1 keys, the rule's text and the header's `room`.
It returns the arrays that it changes or adds, which `_LEARNER` then renames."""


def _square(matrices: NDArray[Any]) -> NDArray[Any]:
    return matrices[..., : matrices.shape[-2]]


def _unblocked(blocks: NDArray[Any]) -> NDArray[Any]:
    """Turn blocks × features × rows of a block into rows × features."""
    count, features, size = blocks.shape
    return blocks.transpose(0, 2, 1).reshape(count * size, features)


def _rekeyed(entries: Header, **keys: str) -> Header:
    return {keys.get(key, key): value for key, value in entries.items()}


def _renamed(arrays: Arrays, keys: Keys) -> Arrays:
    """Return the arrays under their new keys. One that `keys` doesn't list is dropped."""
    renamed = {}
    for old, array in arrays.items():
        if isinstance(new := keys.get(old, ()), str):
            renamed[new] = array
        elif new:
            parts = array[:, None] if array.ndim == 1 else array.swapaxes(0, 1)
            if len(parts) != len(new):
                raise ValueError(f"{old} has the wrong shape")
            renamed |= dict(zip(new, parts, strict=True))
    return renamed


_CHAIN = (_from_1_to_2,)
VERSION = len(_CHAIN) + 1


def migrated(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Return a file's header and arrays as the present version has them."""
    if header["version"] not in range(1, VERSION + 1):
        raise ValueError(f"there is no format version {header['version']}")
    for migration in _CHAIN[header["version"] - 1 :]:
        header, arrays = migration(header, arrays)
    return header | {"version": VERSION}, arrays
