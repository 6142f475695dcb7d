"""A representative kernel of each op in each direction, for reading."""

from ..codegen import Kernel
from ..codegen.ragged.boxes import View
from ..codegen.ragged.collapse import collapse
from ..codegen.ragged.expand import expand
from ..codegen.ragged.stack import Pieces, stack
from ..codegen.ragged.table import Table


def examples() -> dict[str, dict[str, Kernel]]:
    """By op and direction. The values of their parameters are placeholders; nothing is compiled or allocated."""
    few, many = View((64, 512, 256), (512 * 256, 256, 1)), View((64, 2560, 256), (2560 * 256, 256, 1))
    table, padded = Table(512, 2560, 0), View((256, 1500, 80), (1500 * 80, 80, 1))
    pieces = Pieces(addresses=[0], sizes=[[100], [80]], strides=[[80], [1]], starts=[])
    return {
        "repeat_counts": {
            "forward": expand(few, many, 1, 2, table).kernel,
            "backward": collapse(many, few, 1, 2, "float16", table, 12).launches[0].kernel,
        },
        "pad_stack": {
            "forward": stack(pieces, padded, 4, 0)[0].kernel,
            "backward": stack(pieces, padded, 4, None)[0].kernel,
        },
    }
