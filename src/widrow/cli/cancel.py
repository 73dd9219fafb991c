"""widrow cancel"""

from json import dumps
from typing import Annotated

from typer import Argument, Option

from widrow.cli import flags
from widrow.cli.outputs import check_outputs
from widrow.errors import InputError

_FAINTEST_ECHO = -30.0  # dB against what is left; less than this changes its level by 0.004 dB
_LITTLE = 3  # dB, or half the power
_HINT = "Check that the microphone's file comes first, and that the two start within 6 s."
_CAUSES = "Echo that is distorted stays, as does any that outlasts --tail."


def cancel(
    microphone: Annotated[
        str, Argument(metavar="MIC", help="WAV or FLAC with the echo in it. - is standard input.")
    ],
    reference: Annotated[
        str, Argument(metavar="REFERENCE", help="What the loudspeaker played, or the noise alone.")
    ],
    output: Annotated[str, Option("--output", "-o", metavar="OUT", help="A .wav or .flac file.")],
    tail: Annotated[
        float, Option(metavar="SECONDS", help="How long the echo takes to die away.")
    ] = 0.256,
    as_float: flags.AsFloat = False,
    json: flags.AsJson = False,
) -> None:
    """Remove from a recording the echo of another."""
    from widrow.cli.run.audio import cancel_sound, in_words

    if microphone == reference == "-":
        raise InputError("Only one of the two files can be standard input. Name the other.")
    check_outputs([(output, "sound")], [microphone, reference])
    figures = cancel_sound(microphone, reference, output, tail, as_float)
    found = figures["relative_db"] is not None and figures["relative_db"] > _FAINTEST_ECHO
    if json:
        print(dumps({"found": found} | figures, indent=2))
        return
    delay, drift = figures["delay"], figures["drift"]
    if found:
        print(f"Removed echo. {in_words(figures)}")
    else:
        print("No echo was found, so the signal is all but unchanged.")
    if delay is not None:
        order = "before" if delay < 0 else "after"
        clocks = f", and the clocks differ by {abs(drift):.0f} ppm" if abs(drift) >= 5 else ""
        print(f"The echo comes {abs(delay):.3f} s {order} its reference{clocks}.")
    if not found or figures["removed_db"] < _LITTLE:
        little = "That is little, unless most of the recording is not echo. " if found else ""
        print(little + (_HINT if delay is None else _CAUSES))
