"""Under Inductor, a call of the operator dissolves into torch's own ops, which Inductor fuses with their neighbours.

`choice` says which calls dissolve, `dissolving` writes a map in those ops, and `graphs` edits Inductor's graph.
`strides` and `outputs` decide where a result still needs a copy, and `storing` what Inductor should write to memory.
This package imports Inductor, so the operator imports it only once torch has.
"""

import torch

from ...compat.inductor import visit_calls
from .graphs import visit

visit_calls(torch.ops.lucid_triton.map.default, visit)
visit_calls(torch.ops.lucid_triton.map_uncaptured.default, visit)
