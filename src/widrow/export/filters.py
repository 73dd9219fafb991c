"""A filter's weights on a delay line, in C."""

import numpy as np

from widrow.export.header import Header, numerals
from widrow.export.scores import add_output, check_linear
from widrow.models.filter import Filter
from widrow.rules.fir.wrapper import TappedDelayWrapper

_USAGE = """
    ${n}_state state;
    ${n}_reset(&state);                  empties the delay line
    ${n}_sample y = ${n}_step(&state, x);    for each $sample
"""
_STATE = """
    typedef struct {
        ${n}_sample line[${N}_TAPS * ${N}_CHANNELS]; /* a ring, in which later entries are older */
        long newest;
    } ${n}_state;

    static inline void ${n}_reset(${n}_state *state)
    {
        memset(state, 0, sizeof *state);
    }
"""
_DOT = """
    static inline void ${n}_add_(
        ${n}_sample *y, const ${n}_sample *w, const ${n}_sample *x, long count)
    {
        ${n}_sample sum = *y;
        for (long j = 0; j < count; j++) {
            $add
        }
        *y = sum;
    }
"""
_REAL = "sum += w[j] * x[j];"
_COMPLEX = """sum.re += w[j].re * x[j].re - w[j].im * x[j].im;
        sum.im += w[j].re * x[j].im + w[j].im * x[j].re;"""
_STEP = """
    static inline ${n}_sample ${n}_step(${n}_state *state, $parameter)
    {
        const long size = ${N}_TAPS * ${N}_CHANNELS;
        const long at = (state->newest ? state->newest : size) - ${N}_CHANNELS;
        ${n}_sample y = $zero;
        state->newest = at;
        memcpy(state->line + at, $source, ${N}_CHANNELS * sizeof y);
        ${n}_add_(&y, ${n}_weights_, state->line + at, size - at);
        ${n}_add_(&y, ${n}_weights_ + (size - at), state->line, at);
        return $result;
    }
"""


def write_filter(header: Header, model: Filter) -> None:
    """Write `state`, `reset` and `step`. The weights are those of now, and don't adapt."""
    assert model._state is not None
    if isinstance(learner := model._state.learner, TappedDelayWrapper):
        check_linear(learner.learner, model.rule)
    weights = np.atleast_2d(model.weights).T
    is_complex, is_single = weights.dtype.kind == "c", weights.shape[1] == 1
    real = "float" if weights.real.dtype == np.float32 else "double"

    sample = "sample x" if is_single else "x, an array with a sample of each channel"
    header.describe("A filter", _USAGE, sample=sample)
    header.add(
        "#define ${N}_TAPS $taps\n#define ${N}_CHANNELS $count",
        taps=model.taps,
        count=weights.shape[1],
    )
    if model._state.names:
        header.add_names("channel", model._state.names)
    header.add(
        "typedef $kind ${n}_sample;", kind=f"struct {{ {real} re, im; }}" if is_complex else real
    )
    header.add(_STATE)

    items = numerals(weights.real)
    if is_complex:
        items = [f"{{{re}, {im}}}" for re, im in zip(items, numerals(weights.imag), strict=True)]
    header.add_list("${n}_sample ${n}_weights_[]", items, 2 if is_complex else 4)
    header.add(_DOT, add=_COMPLEX if is_complex else _REAL)
    result = "y"
    if isinstance(learner, TappedDelayWrapper):
        add_output(header, learner.learner.loss)
        result = "(${n}_sample)${n}_output_(y)"
    header.add(
        _STEP,
        parameter="${n}_sample x" if is_single else "const ${n}_sample *x",
        result=result,
        zero="{0, 0}" if is_complex else "0",
        source="&x" if is_single else "x",
    )
