"""A filter in C: its weights on a delay line and, if it is to go on adapting, its update."""

from collections.abc import Callable
from string import Template
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widrow.errors import InputError
from widrow.export.header import Header, numerals
from widrow.export.scores import add_output, check_linear
from widrow.jit.math import Samples
from widrow.losses import Squared
from widrow.models.filter import Filter
from widrow.rules.base import Rule
from widrow.rules.fir.base import FilterLearner
from widrow.rules.fir.filtered_x import FilteredX
from widrow.rules.fir.lms import FirLMS
from widrow.rules.fir.step_control import (
    ERROR_MEMORY,
    MEMORY,
    OPENING,
    RISE,
    TOO_LARGE,
    StepSizeControl,
)
from widrow.rules.fir.wrapper import TappedDelayWrapper
from widrow.schedules import Constant
from widrow.settings import brief

_USAGE = """
    ${n}_state state;
    ${n}_reset(&state);                  empties the delay line$restores
    ${n}_sample y = ${n}_step(&state, x);    for each $sample$more
"""
_STATE = """
    typedef struct {
        ${n}_sample line[${N}_TAPS * ${N}_CHANNELS]; /* a ring, in which later entries are older */
        long newest;$fields
    } ${n}_state;

    static inline void ${n}_reset(${n}_state *state)
    {
        memset(state, 0, sizeof *state);$values
    }
"""
_ADD = """
    /* Returns sum + a*b. */
    static inline ${n}_sample ${n}_add_(${n}_sample sum, ${n}_sample a, ${n}_sample b)
    {
        $add
        return sum;
    }
"""
_REAL_ADD = "sum += a * b;"
_COMPLEX_ADD = """sum.re += a.re * b.re - a.im * b.im;
    sum.im += a.re * b.im + a.im * b.re;"""
_STEP = """
    static inline ${n}_sample ${n}_step(${n}_state *state, $parameter)
    {
        const long size = ${N}_TAPS * ${N}_CHANNELS;
        const long at = (state->newest ? state->newest : size) - ${N}_CHANNELS;
        ${n}_sample y = $bias;
        state->newest = at;
        memcpy(state->line + at, $source, ${N}_CHANNELS * sizeof y);$filter
        for (long j = at; j < size; j++) y = ${n}_add_(y, $weights[j - at], state->line[j]);
        for (long j = 0; j < at; j++) y = ${n}_add_(y, $weights[size - at + j], state->line[j]);
        return $result;
    }
"""

# What follows is for a filter that goes on adapting.
_ARITHMETIC = """
    static inline $real ${n}_squared_(${n}_sample z) { return $squared; }
    static inline ${n}_sample ${n}_conjugate_(${n}_sample z) { $conjugate return z; }
    static inline ${n}_sample ${n}_scaled_(${n}_sample z, $real by) { $scale return z; }

    static inline $real ${n}_energy_(const ${n}_sample *x)
    {
        $real sum = 0;
        for (long j = 0; j < ${N}_TAPS * ${N}_CHANNELS; j++) sum += ${n}_squared_(x[j]);
        return sum;
    }
"""
_FILTER_REFERENCE = """
    memmove(state->recent + ${N}_CHANNELS, state->recent, ($length - 1) * ${N}_CHANNELS * sizeof y);
    memcpy(state->recent, state->line + at, ${N}_CHANNELS * sizeof y);
    for (long c = 0; c < ${N}_CHANNELS; c++) {
        ${n}_sample sum = $zero;
        for (long k = 0; k < $length; k++)
            sum = ${n}_add_(sum, ${n}_path_[k], state->recent[k * ${N}_CHANNELS + c]);
        state->filtered[at + c] = sum;
    }"""
_ADAPT = """
    /* w += gain*conj(x), for the sample of the last step. Returns 0 if it passed over silence. */
    static inline int ${n}_adapt(${n}_state *state, ${n}_sample e)
    {
        const long size = ${N}_TAPS * ${N}_CHANNELS, at = state->newest;
        const ${n}_sample *x = state->$line;
        ${n}_sample *w = state->weights;
        $real scale = $step_size;$normalize
        e = ${n}_scaled_(e, scale);
        for (long j = at; j < size; j++, w++) *w = ${n}_add_(*w, e, ${n}_conjugate_(x[j]));
        for (long j = 0; j < at; j++, w++) *w = ${n}_add_(*w, e, ${n}_conjugate_(x[j]));
        return 1;
    }
"""
_NORMALIZE = """
    $real energy = ${n}_energy_(x), least;
    if (!(energy > $silence)) return 0;
    if (state->updates < $memory) state->updates += 1;
    state->mean_energy += (energy - state->mean_energy) / state->updates;
    if (state->updates == $opening) state->opening = state->mean_energy;
    least = $floor * state->mean_energy;
    scale /= energy > least ? energy : least;"""
_LEARN = """
    static inline ${n}_sample ${n}_learn(${n}_state *state, $parameter, ${n}_sample d)
    {
        const ${n}_sample minus_one = $minus_one;
        ${n}_sample y = ${n}_step(state, x), e;$reset
        e = ${n}_add_(d, minus_one, y);
        $adapt
        return y;
    }
"""
_RESET = """
    /* Weights that have fitted only the noise of a quiet opening would give a spike. */
    const $real early = $opening / (state->updates + 1), cube = early * early * early;
    const $real limit = $too_large * (cube > 1 ? cube : 1) * state->max_target;
    if (${n}_squared_(y) > limit && state->excess > 0
        && ${n}_energy_(state->line) > $rise * state->opening) {
        memset(state->weights, 0, sizeof state->weights);
        y = state->weights[0];
    }"""
_ADAPT_AND_MEASURE = """if (!${n}_adapt(state, e)) return y;
    if (${n}_squared_(d) > state->max_target) state->max_target = ${n}_squared_(d);
    state->excess += ${n}_squared_(e) - ${n}_squared_(d) / 4 - state->excess / $error_memory;"""


def write_filter(header: Header, model: Filter, learns: bool) -> None:
    """Write `state`, `reset` and `step`; and if the filter `learns`, `adapt` and `learn`."""
    state = model._state or model._new_state(
        len(np.atleast_2d(model.weights)), np.dtype(float), None
    )
    path, dtype, is_single = (
        state.settings.secondary_path,
        state.spec.dtype,
        state.spec.channels == 1,
    )
    learner = state.learner.inner if isinstance(state.learner, FilteredX) else state.learner
    is_complex, real_type = dtype.kind == "c", np.finfo(dtype).dtype
    real = "float" if real_type == np.float32 else "double"

    def samples(values: ArrayLike) -> list[str]:
        numbers = np.asarray(values, dtype)
        pairs = zip(numerals(numbers.real), numerals(numbers.imag), strict=True)
        return [f"{{{re}, {im}}}" if is_complex else re for re, im in pairs]

    def number(value: float) -> str:
        return numerals(np.array(value, real_type))[0]

    words: dict[str, Any] = dict.fromkeys(["restores", "more", "fields", "values", "filter"], "")
    words |= {
        "real": real,
        "sample": "sample x" if is_single else "x, an array with a sample of each channel",
        "parameter": "${n}_sample x" if is_single else "const ${n}_sample *x",
        "source": "&x" if is_single else "x",
        "add": _COMPLEX_ADD if is_complex else _REAL_ADD,
        "zero": samples(0)[0],
        "minus_one": samples(-1)[0],
        "bias": samples(model.bias if path is None else 0)[0],
        "weights": "${n}_weights_",
        "result": "y",
    }
    if path is not None:
        words["more"] = "\ny is what drives the secondary path."
    code = [_STATE, _ADD, _STEP]
    if learns:
        code += _add_adaptation(words, _plain_lms(learner, model.rule), path, is_complex, number)
    header.describe("An adaptive filter" if learns else "A filter", _USAGE, **words)
    sizes = "#define ${N}_TAPS $taps\n#define ${N}_CHANNELS $count"
    header.add(sizes, taps=model.taps, count=state.spec.channels)
    if state.names:
        header.add_names("channel", state.names)
    kind = f"struct {{ {real} re, im; }}" if is_complex else real
    header.add("typedef $kind ${n}_sample;", kind=kind)
    if isinstance(learner, TappedDelayWrapper):
        check_linear(learner.learner, model.rule)
        add_output(header, learner.learner.loss)
        words["result"] = "(${n}_sample)${n}_output_(y)"
    per_line = 2 if is_complex else 4
    header.add_list(
        "${n}_sample ${n}_weights_[]", samples(np.atleast_2d(model.weights).T), per_line
    )
    if learns and path is not None:
        header.add_list("${n}_sample ${n}_path_[]", samples(path), per_line)
    for paragraph in code:
        header.add(paragraph, **words)


def _plain_lms(learner: FilterLearner, rule: Rule) -> StepSizeControl:
    """Return the settings and state of a filter that C can go on adapting."""
    if isinstance(learner, FirLMS) and not (learner.l2 or learner.sign_data):
        control = learner.control
        if control.loss == Squared() and isinstance(control.schedule, Constant):
            return control
    raise InputError(
        f"A header can adapt by LMS or NLMS with a constant step, but not by {brief(rule)}."
        " Export Filter(taps, NLMS(), start=model.weights), or leave out `learn`."
    )


def _add_adaptation(
    words: dict[str, Any],
    control: StepSizeControl,
    path: Samples | None,
    is_complex: bool,
    number: Callable[[float], str],
) -> list[str]:
    """Fill in the words of the code that adapts, and return its paragraphs."""

    def filled(code: str) -> str:
        return Template(code).safe_substitute(words)

    state, size = control.load(), "[${N}_TAPS * ${N}_CHANNELS]"
    constants = {
        "step_size": state.step_size,
        "silence": control.silence,
        "memory": MEMORY,
        "floor": control.floor,
        "opening": OPENING,
        "rise": RISE,
        "too_large": TOO_LARGE,
        "error_memory": ERROR_MEMORY,
    }
    words |= {name: number(value) for name, value in constants.items()}
    resets = control.floor > 0 and path is None
    kept = {"updates": min(state.updates, MEMORY), "mean_energy": state.mean_energy}
    kept = kept | {"opening": control.opening[0]} if control.normalizes else {}
    if resets:
        kept |= {"max_target": state.max_output(), "excess": state.excess}
    fields = [f"${{n}}_sample weights{size};", *(f"{words['real']} {name};" for name in kept)]
    values = ["memcpy(state->weights, ${n}_weights_, sizeof state->weights);"]
    values += [f"state->{name} = {number(value)};" for name, value in kept.items()]
    words["more"] += "\n${n}_adapt(&state, e);               learns from the error that came of y"
    if path is None:
        words["more"] += "\ny = ${n}_learn(&state, x, d);        or both at once, for the target d"
    else:
        words["length"] = len(path)
        words["filter"] = filled(_FILTER_REFERENCE)
        fields += [f"${{n}}_sample filtered{size}, recent[{len(path)} * ${{N}}_CHANNELS];"]
    words |= {
        "restores": ", and restores the weights",
        "fields": "".join(f"\n    {line}" for line in fields),
        "values": "".join(f"\n    {line}" for line in values),
        "weights": "state->weights",
        "line": "line" if path is None else "filtered",
        "squared": "z.re * z.re + z.im * z.im" if is_complex else "z * z",
        "conjugate": "z.im = -z.im;" if is_complex else "/* It is real. */",
        "scale": "z.re *= by; z.im *= by;" if is_complex else "z *= by;",
        "normalize": filled(_NORMALIZE) if control.normalizes else "",
        "reset": filled(_RESET) if resets else "",
        "adapt": filled(_ADAPT_AND_MEASURE) if resets else "${n}_adapt(state, e);",
    }
    return [_ARITHMETIC, _ADAPT, *[_LEARN] * (path is None)]
