"""Records the moves in one training step of a model from transformers, as a sweep file for `lucid-triton tune`.

    python examples/record_training_step.py swin swin.toml

The model has its published size and random weights. The batch is small, so that the emulated card can run it too.
"""

import argparse

import torch
import transformers

import lucid_triton as lucid


def swin(batch):
    model = transformers.SwinForImageClassification(transformers.SwinConfig(num_labels=10)).cuda()
    images, labels = torch.randn(batch, 3, 224, 224, device="cuda"), torch.randint(10, (batch,), device="cuda")
    return model, lambda: model(images, labels=labels).loss


def encodec(batch):
    codec = transformers.EncodecModel(transformers.EncodecConfig()).cuda()
    model = torch.nn.Sequential(codec.encoder, codec.decoder)  # the quantizer between them has no gradient
    audio = torch.randn(batch, 1, 3200, device="cuda")
    return model, lambda: torch.nn.functional.mse_loss(model(audio), audio)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", choices=["swin", "encodec"])
    parser.add_argument("file", help="the sweep file to write")
    parser.add_argument("--batch", type=int, default=1)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model, loss = {"swin": swin, "encodec": encodec}[arguments.model](arguments.batch)
    optimizer = torch.optim.AdamW(model.parameters())
    with lucid.record(arguments.file), lucid.torch.accelerate(min_bytes=0) as calls:  # small moves too
        loss().backward()
        optimizer.step()
    print(f"{calls.moves.total()} moves ran our kernels: {dict(calls.moves)}")


if __name__ == "__main__":
    main()
