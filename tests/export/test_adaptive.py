"""A filter that is exported with `learn` goes on adapting in C as it would in Python."""

import numpy as np
import pytest

import widrow as wd
from tests.export.c import needs_gcc, number, output_of
from tests.samples import assert_same, signal
from widrow.export import c_header

pytestmark = needs_gcc


def spelled(values):
    suffix = "f" * (values.real.dtype == np.float32)
    pairs = ((number(z.real) + suffix, number(z.imag) + suffix) for z in values.ravel())
    return ", ".join(f"{{{re}, {im}}}" if np.iscomplexobj(values) else re for re, im in pairs)


def outputs_in_c(folder, model, x, d, each):
    parts = "(double)y.re, (double)y.im" if np.iscomplexobj(x) else "(double)y, 0.0"
    body = f"""
        static const fir_sample x[] = {{{spelled(x)}}}, d[] = {{{spelled(d)}}};
        static fir_sample out[{len(d)} + 2];
        fir_state state;
        fir_reset(&state);
        for (int n = 0; n < {len(d)}; n++) {{
            fir_sample y;
            {each}
            printf("%.17g %.17g\\n", {parts});
        }}
        (void)out;"""
    printed = output_of(folder, {"fir": c_header(model, "fir", learn=True)}, body)
    return np.loadtxt(printed.splitlines()) @ [1, 1j]


@pytest.mark.parametrize(
    ("rule", "dtype", "channels"),
    [("LMS(0.02)", float, 1), ("NLMS()", np.float32, 1), ("NLMS()", complex, 2)],
)
def test_the_header_goes_on_from_where_the_filter_was(rule, dtype, channels, tmp_path):
    x, d, _ = signal(300, 5, dtype, channels)
    x[45:50], x[150:170], d[200:] = 0, 0, -d[200:]  # the line is empty at 50, as after a reset
    model = wd.Filter(5, rule)
    model.learn(x[:50], d[:50])
    each = f"y = fir_learn(&state, {'&' * (channels > 1)}x[n * FIR_CHANNELS], d[n]);"
    got = outputs_in_c(tmp_path, model, x[50:], d[50:], each)
    assert_same(got, model.learn(x[50:], d[50:]).prediction, 200 * np.finfo(dtype).eps)


def test_a_fresh_header_drops_the_noise_of_a_quiet_opening(tmp_path):
    x, d, _ = signal(400, 4)
    x[:200], d[:200] = 1e-6 * x[:200], 0.01 * x[200:]
    got = outputs_in_c(
        tmp_path, wd.Filter(4, wd.NLMS()), x, d, "y = fir_learn(&state, x[n], d[n]);"
    )
    assert_same(got, wd.Filter(4, wd.NLMS()).learn(x, d).prediction)
    assert abs(got).max() < 2 * abs(d).max()


def test_filtered_x_learns_from_the_error_beyond_the_path(tmp_path):
    x, d, _ = signal(300, 4)
    model = wd.Filter(4, wd.LMS(0.01), secondary_path=[0, 0.8, 0.3])
    each = """out[n + 2] = fir_step(&state, x[n]);
            y = 0.8 * out[n + 1] + 0.3 * out[n];
            fir_adapt(&state, d[n] - y);"""
    assert_same(outputs_in_c(tmp_path, model, x, d, each), model.learn(x, d).prediction)


@pytest.mark.parametrize("rule", [None, "RLS()", "NLMS(0.5, Huber(1))", "LMS(InverseTime(0.1))"])
def test_other_rules_are_refused_with_the_way_out(rule):
    with pytest.raises(wd.InputError, match=r"NLMS\(\), start="):
        c_header(wd.Filter(3, rule), learn=True)


def test_a_table_model_is_refused():
    with pytest.raises(wd.InputError, match="Only a Filter"):
        c_header(wd.Regressor().fit([1, 2], [3, 4]), learn=True)
