"""A regressor's or a classifier's answers, in C."""

from widrow.errors import InputError
from widrow.export.features import inputs_of
from widrow.export.header import Header, numerals
from widrow.export.scores import add_helper, add_output, add_scores, check_linear
from widrow.features.one_hot import level_name
from widrow.models.labels import Labels
from widrow.models.state import State
from widrow.models.tabular import Model

_INPUTS = {
    "numbers": "double numbers[${N}_NUMBERS];  NAN if missing\n",
    "categories": "const char *categories[${N}_CATEGORIES];  UTF-8, or NULL if missing\n",
}
_REGRESS = """
    static inline double ${n}_predict($parameters)
    {
        double score;
        ${n}_scores_($row, &score);
        return isfinite(score) ? ${n}_output_(score) : NAN;
    }
"""
_CHOOSE_OF_TWO = """
    static inline int ${n}_predict($parameters)
    {
        double score;
        ${n}_scores_($row, &score);
        return isfinite(score) ? score >= 0 : -1;
    }
"""
_CHOOSE_OF_MANY = """
    static inline int ${n}_predict($parameters)
    {
        double scores[${N}_CLASSES];
        int best = ${n}_precedence_[0];
        ${n}_scores_($row, scores);
        for (int i = 1; i < ${N}_CLASSES; i++)
            if (scores[${n}_precedence_[i]] > scores[best]) best = ${n}_precedence_[i];
        return isfinite(scores[best]) ? best : -1;
    }
"""
_CHANCES_OF_TWO = """
    static inline void ${n}_predict_proba($parameters, double *p)
    {
        double score;
        ${n}_scores_($row, &score);
        p[0] = ${n}_sigmoid_(-$log_odds * score);
        p[1] = ${n}_sigmoid_($log_odds * score);
    }
"""
_CHANCES_OF_MANY = """
    static inline void ${n}_predict_proba($parameters, double *p)
    {
        double largest = -INFINITY, total = 0.0;
        ${n}_scores_($row, p);
        for (int k = 0; k < ${N}_CLASSES; k++) {
            p[k] = $log;
            largest = fmax(largest, p[k]);
        }
        for (int k = 0; k < ${N}_CLASSES; k++) total += p[k] = exp(p[k] - largest);
        for (int k = 0; k < ${N}_CLASSES; k++) p[k] /= total;
    }
"""


def write_model(header: Header, model: Model) -> None:
    """Write `predict` and, for a classifier, `label` and `predict_proba`."""
    assert model._state is not None
    state = model._state.copy()  # reading writes to scratch arrays
    columns, inputs = state.columns, inputs_of(state.columns)
    check_linear(state.learner, state.rule)
    if columns.options.offset is not None:
        raise InputError("A header can't hold an `offset`. Subtract it from the target instead.")
    call = {
        "parameters": ", ".join(kind + name for name, kind in inputs.items()),
        "row": ", ".join(inputs),
    }
    header.add(
        "#define ${N}_NUMBERS $numbers\n#define ${N}_CATEGORIES $categories",
        numbers=columns.numeric_count,
        categories=len(columns.categories),
    )
    for kind, names in ("number", columns.numeric), ("category", columns.categories):
        if names:
            header.add_names(kind, list(names))

    usage = "".join(_INPUTS[name] for name in inputs)
    if state.labels:
        usage += _add_classes(header, state, state.labels, call)
    else:
        add_scores(header, state, [0], call["parameters"])
        add_output(header, state.learner.loss)
        header.add(_REGRESS, **call)
        usage += "double y = ${n}_predict($row);  NAN for a row that is skipped"
    header.describe("A classifier" if state.labels else "A regressor", usage, **call)


def _add_classes(header: Header, state: State, labels: Labels, call: dict[str, str]) -> str:
    """Return how to use what this adds."""
    if labels.is_alone:
        raise InputError("The model has met only one class. Let it learn the others first.")
    order, log_odds = labels.order(), state.learner.loss.log_odds
    header.add("#define ${N}_CLASSES $count", count=len(order))
    header.add_texts("label", [level_name(labels.places[k]) for k in order])
    add_scores(header, state, order if len(order) > 2 else [0], call["parameters"])
    if len(order) == 2:
        header.add(_CHOOSE_OF_TWO, **call)
    else:  # a tie goes to the class that came first
        header.add_list("int ${n}_precedence_[]", numerals([*map(order.index, sorted(order))]), 10)
        header.add(_CHOOSE_OF_MANY, **call)
    usage = "int k = ${n}_predict($row);  -1 for a row that is skipped\n"
    usage += "const char *label = ${n}_label(k);\n"
    if not log_odds:
        return usage
    add_helper(header, "sigmoid" if len(order) == 2 else "softplus")
    log = "p[k]" if state.learner.joint else f"-${{n}}_softplus_(-{log_odds!r} * p[k])"
    chances = _CHANCES_OF_TWO if len(order) == 2 else _CHANCES_OF_MANY
    header.add(chances, log=log, log_odds=repr(log_odds), **call)
    return usage + "${n}_predict_proba($row, p);  fills double p[${N}_CLASSES]"
