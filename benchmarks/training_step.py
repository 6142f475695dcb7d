"""One training step of a model that `qualify` times, as a script to profile. It needs transformers.

lucid-triton profile --device meta benchmarks/training_step.py swin
"""

import sys

import torch
import transformers

from lucid_triton.qualify.architectures import MODELS

built = MODELS[sys.argv[1]](transformers, True)
dtype = torch.bfloat16 if built.autocast else torch.float32
model, x = built.model.to("cuda", dtype), built.input.to("cuda", dtype if built.input.is_floating_point() else None)
output = model(x)
output = output if isinstance(output, torch.Tensor) else output[0]
output.backward(torch.ones_like(output))
print(f"{built.description}; input {list(x.shape)}, {dtype}")
