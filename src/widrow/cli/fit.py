"""widrow fit"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from widrow.cli import flags
from widrow.cli.messages import Failure, within
from widrow.cli.outputs import check_outputs

if TYPE_CHECKING:
    from widrow.io.block import Dialect

_VALUES = "A=1,B=2"


@flags.reads_tables
def fit(
    files: flags.Files,
    formula: Annotated[
        str,
        Argument(
            metavar="FORMULA",
            help='Such as "y ~ a*exp(-b*x) + c". A name that is not a column is a parameter.',
        ),
    ],
    start: Annotated[
        list[str] | None, Option(metavar=_VALUES, help="Starting values. [default: searched for]")
    ] = None,
    fixed: Annotated[
        list[str] | None, Option(metavar=_VALUES, help="Parameters to hold at these values.")
    ] = None,
    bounds: Annotated[
        list[str] | None, Option(metavar="A=0:1,B=0:", help="Ranges. An end may be left open.")
    ] = None,
    sigma: Annotated[
        str | None,
        Option(metavar="COL", help="The left side's standard deviations: a column or a formula."),
    ] = None,
    absolute_sigma: Annotated[
        bool, Option("--absolute-sigma", help="Take the errors from --sigma, not the residuals.")
    ] = False,
    loss: Annotated[
        str | None,
        Option(metavar="NAME", help='Against outliers: huber, cauchy, "huber(0.5)" and others.'),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Fit each group of rows that this column marks."),
    ] = None,
    shared: Annotated[
        list[str] | None, Option(metavar="A,B", help="Parameters with one value for all groups.")
    ] = None,
    profile: Annotated[
        bool, Option("--profile", help="Add 95% intervals from the profile likelihood.")
    ] = False,
    seed: Annotated[int, Option(metavar="N", help="For the search for a start.")] = 0,
    plot: Annotated[
        str | None, Option(metavar="OUT", help="Draw the fit in a .png, .pdf or .svg file.")
    ] = None,
    json: flags.AsJson = False,
    on_error: flags.OnError = flags.Policy.stop,
    *,
    dialect: "Dialect",
) -> None:
    """Fit a formula to a file's columns, with no starting values."""
    from widrow.cli.run.fit import (
        Observations,
        fit_as_json,
        parse_bounds,
        parse_equation,
        parse_loss,
        parse_values,
        profile_table,
    )
    from widrow.curves.fit import fit_curve

    equation = parse_equation(formula)
    settings: dict[str, Any] = {
        "start": parse_values("start", start),
        "fixed": parse_values("fixed", fixed),
        "bounds": parse_bounds(bounds),
    }
    chosen_loss = parse_loss(loss)
    check_outputs([(plot, "a picture")], files)
    if plot is not None:
        from widrow.plot import canvas, curve

        canvas.picture_format(plot)
    rows = Observations.read(
        files, equation, sigma, flags.listed(by), dialect, on_error == flags.Policy.skip
    )
    with within(rows.block):
        result: Any = fit_curve(
            equation.right,
            rows.x,
            rows.y,
            **settings,
            sigma=rows.sigma,
            absolute_sigma=absolute_sigma,
            loss=chosen_loss,
            seed=seed,
            by=rows.by or None,
            shared=[name.strip("`") for name in flags.listed(shared)],
        )
    fits = list(result.values()) if rows.by else [result]
    if json:
        print(fit_as_json(result, profile))
    else:
        print(result, *([profile_table(result)] if profile else []), sep="\n\n")
    if plot is not None:
        canvas.save(plot, result.plot, **(curve.figure_for(len(fits)) if rows.by else curve.FIGURE))
    if not any(fit.converged for fit in fits):
        raise Failure("These values are where the fit stopped, and not a minimum.")
