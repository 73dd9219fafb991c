"""Rules by name."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import widrow as wd
from tests.samples import ALL_RULES
from widrow.jit import Record
from widrow.rules.base import Rule
from widrow.rules.registry import _PARTS, RULES, parse_rule
from widrow.settings import brief


def test_every_exported_rule_is_registered_with_its_own_examples():
    values = (getattr(wd, name) for name in wd.__all__)
    assert {v.__name__ for v in values if isinstance(v, type) and issubclass(v, Rule)} == set(RULES)
    for name, examples in RULES.items():
        assert {type(parse_rule(text)) for text in examples} == {getattr(wd, name)}


@pytest.mark.parametrize("rule", ALL_RULES)
def test_a_rule_reads_back_from_both_its_spellings(rule):
    rule = parse_rule(rule)
    assert parse_rule(repr(rule)) == parse_rule(brief(rule)) == rule


def test_case_underscores_and_brackets_are_free():
    assert parse_rule(" implicit_sgd(LOG_LOSS) ") == wd.ImplicitSGD(wd.LogLoss())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rsl()", "Did you mean RLS"),
        ("lms", "missing a required argument: 'step_size'"),
        ("rls(halflife=3)", "It takes forgetting, half_life"),
        ("lms(-1)", "`step_size` must be a number above 0"),
        ("lms(1e999)", "`step_size` must be"),
        ("nlms(2)", "Use less than 2"),
        ("rls(forgetting=0.9, half_life=5)", "not both"),
        ("newton(hinge)", "no curvature"),
        ("sgd(0.1, batch_size=0)", "`batch_size` must be a whole number"),
        ("sgd(0.1, sigmoid)", "`loss` must be a loss"),
        ("huber(1)", "is not a rule"),
        ("lms(9**9**9)", "is not a rule"),
        ("lms(0.1).start", "is not a rule"),
        ("(" * 500, "is not a rule"),
        ("lms(" * 999, "up to 1,000 characters"),
    ],
)
def test_a_bad_rule_gets_a_message(text, message):
    with pytest.raises(wd.InputError, match=message):
        parse_rule(text)


@given(
    st.lists(st.sampled_from([*"()=,-*.1 \0", "sgd", "rls", "huber", "l2", "none"])).map("".join)
)
def test_any_text_is_a_rule_or_an_input_error(text):
    try:
        rule = parse_rule(text)
    except wd.InputError:
        return
    assert type(rule).__name__ in RULES


def test_a_rule_may_name_every_public_activation_loss_and_schedule():
    public = [getattr(wd, name) for name in wd.__all__]
    assert {k for k in public if isinstance(k, type) and issubclass(k, Record)} == set(_PARTS)
