"""Data-parallel training in NumPy: hire run training.yaml --topology leaf-spine:1,1,8 --bandwidth 2Mbit

A two-layer network learns to read noisy digits. At each step every worker takes the gradient of a batch of
its own, and the aggregator `gradients` sums them. `python train.py --exact 8` takes the same steps in one
process, with sums in double precision.
"""

import argparse
import time

import numpy as np

GLYPHS = "75557 26227 71747 71717 55711 74717 74757 71111 75757 75717"
"""The digits 0 to 9, each as five rows of three pixels. A row is written in octal."""
SIDE = 14
NOISE = 0.3
HIDDEN = 80
SHAPES = [(SIDE * SIDE, HIDDEN), (HIDDEN,), (HIDDEN, 10), (10,)]
BATCH = 64
RATE = 0.4
MOMENTUM = 0.85


def digits(random, count):
    """Images and their labels: each glyph at twice its size, at a random place, under Gaussian noise."""
    rows = np.array([[int(row) for row in glyph] for glyph in GLYPHS.split()])
    glyphs = (rows[:, :, None] >> [2, 1, 0] & 1).repeat(2, axis=1).repeat(2, axis=2)
    labels = random.integers(10, size=count)
    images = random.normal(0, NOISE, (count, SIDE, SIDE))
    tops, lefts = random.integers(1, 4, count), random.integers(3, 6, count)
    for image, label, top, left in zip(images, labels, tops, lefts, strict=True):
        image[top : top + 10, left : left + 6] += glyphs[label]
    return images.reshape(count, -1).astype(np.float32), labels


def layers(weights):
    """The flat vector as the matrices and biases of SHAPES."""
    ends = np.cumsum([np.prod(shape) for shape in SHAPES])
    return [part.reshape(shape) for part, shape in zip(np.split(weights, ends[:-1]), SHAPES, strict=True)]


def forward(weights, images):
    """The hidden layer, and the logarithm of each digit's probability."""
    w1, b1, w2, b2 = layers(weights)
    hidden = np.tanh(images @ w1 + b1)
    scores = hidden @ w2 + b2
    return hidden, scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)


def gradient(weights, images, labels):
    """Of the mean cross-entropy, as a flat vector."""
    hidden, log_p = forward(weights, images)
    at_scores = (np.exp(log_p) - np.eye(10, dtype=weights.dtype)[labels]) / len(labels)
    at_hidden = at_scores @ layers(weights)[2].T * (1 - hidden**2)
    parts = images.T @ at_hidden, at_hidden.sum(axis=0), hidden.T @ at_scores, at_scores.sum(axis=0)
    return np.concatenate([part.ravel() for part in parts])


def train(steps, seed, ranks, workers, allreduce):
    """Takes the batches of `ranks`. Rank 0 prints the loss on digits that no worker trains on."""
    shared = np.random.default_rng(seed)
    weights = shared.normal(0, 0.07, sum(np.prod(shape) for shape in SHAPES)).astype(np.float32)
    velocity = np.zeros_like(weights)
    images, labels = digits(shared, 500)
    streams = [np.random.default_rng([seed, 1 + rank]) for rank in ranks]
    allreduce([np.zeros(1, np.float32)])  # The clock starts once all workers are there.
    started = time.monotonic()
    for step in range(steps + 1):
        if step:
            total = allreduce([gradient(weights, *digits(stream, BATCH)) for stream in streams])
            velocity = MOMENTUM * velocity + total / workers
            weights -= RATE * velocity
        if 0 in ranks:
            log_p = forward(weights, images)[1]
            loss, right = -log_p[range(len(labels)), labels].mean(), np.mean(log_p.argmax(axis=1) == labels)
            took = time.monotonic() - started
            print(f"step {step}: loss {loss:.6f}, {right:.1%} right, {took:.3f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--exact", type=int, metavar="WORKERS", help="play all workers in this process")
    given = parser.parse_args()
    if given.exact:
        train(given.steps, given.seed, range(given.exact), given.exact, exact_sum)
        return

    import hire

    with hire.open_composite("gradients", timeout=60) as sums:
        train(given.steps, given.seed, [sums.rank], sums.workers, lambda own: sums.allreduce(own[0]))


def exact_sum(gradients):
    return np.sum(gradients, axis=0, dtype=np.float64).astype(np.float32)


if __name__ == "__main__":
    main()
