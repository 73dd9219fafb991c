"""widrow cancel"""

from json import dumps
from typing import Annotated

from typer import Argument, Option

from widrow.cli import flags
from widrow.cli.outputs import check_outputs
from widrow.errors import InputError

_FAINTEST_ECHO = -30.0  # dB against what is left; less than this changes its level by 0.004 dB
_LITTLE = 3  # dB, or half the power; even swapped files lose some
_HINT = "Check that the microphone's file comes first, and that both start at the same moment."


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
    elif found:
        print(f"Removed echo. {in_words(figures)}")
        if figures["removed_db"] < _LITTLE:
            print(f"That is little, unless most of the recording is not echo. {_HINT}")
    else:
        print(f"No echo was found, so the signal is all but unchanged. {_HINT}")
