"""Trains a small causal model through `pad`, `tile` and `tril`.

    python -m examples.train_causal_model

Each token of the data is fixed by the two before it, so the loss can fall from log(VOCABULARY) to nearly 0.
"""

from collections.abc import Iterator

import numpy as np

import lucid_triton as lucid
from lucid_triton import Tensor

VOCABULARY, WIDTH, LENGTH, BATCH = 7, 32, 16, 16


def sequences(rng: np.random.Generator) -> np.ndarray:
    """Each token is the sum of the two before it, modulo the vocabulary."""
    tokens = list(rng.integers(VOCABULARY, size=(2, BATCH)))
    while len(tokens) <= LENGTH:
        tokens.append((tokens[-1] + tokens[-2]) % VOCABULARY)
    return np.stack(tokens, axis=1)


def softmax(x: Tensor) -> Tensor:
    weights = x.exp()
    return weights / weights.sum(-1, keepdims=True)


class Model:
    def __init__(self, rng: np.random.Generator, device: str | None = None) -> None:
        def weights(rows: int, columns: int, scale: float = WIDTH**-0.5) -> Tensor:
            return Tensor(rng.normal(0, scale, (rows, columns)), requires_grad=True, dtype="float32", device=device)

        self.embedding, self.positions = weights(VOCABULARY, WIDTH, 1.0), weights(LENGTH, WIDTH)
        self.earlier, self.query, self.key, self.value = (weights(WIDTH, WIDTH) for _ in range(4))
        self.head = weights(WIDTH, VOCABULARY, 0.01)

    def parameters(self) -> list[Tensor]:
        return list(vars(self).values())

    def __call__(self, tokens: np.ndarray) -> Tensor:
        """For each position, the probabilities of the next token. No position sees those after it."""
        x = self.embedding[tokens] + lucid.tile(self.positions, (len(tokens), 1, 1), interleave=False)
        previous = lucid.pad(x, (1, -1), axes=(1,))  # one step later, with zeros in front
        x = x * (previous @ self.earlier)
        scores = (x @ self.query) @ (x @ self.key).transpose(1, 2) / WIDTH
        attention = softmax(lucid.tril(scores, value=-np.inf))
        return softmax((x + attention @ (x @ self.value)) @ self.head)


def train(steps: int, device: str | None = None, rate: float = 0.5) -> Iterator[float]:
    """Plain gradient descent. Yields each step's loss."""
    rng = np.random.default_rng(0)
    model = Model(rng, device)
    for _ in range(steps):
        tokens = sequences(rng)
        right = model(tokens[:, :-1])[np.arange(BATCH)[:, None], np.arange(LENGTH), tokens[:, 1:]]
        loss = -right[:, 1:].log().mean()  # one token says nothing about the second
        loss.backward()
        with lucid.no_grad():
            for parameter in model.parameters():
                parameter -= rate * parameter.grad
                parameter.zero_grad()
        yield loss.item()


if __name__ == "__main__":
    for step, loss in enumerate(train(101)):
        if step % 10 == 0:
            print(f"step {step:3}  loss {loss:.4f}")
