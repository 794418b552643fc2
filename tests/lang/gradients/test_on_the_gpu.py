"""Backward passes on the GPU, against finite differences on the CPU."""

import pytest

from support.gradients import assert_gradients_match, smooth_matrices, weighed

INPUTS = smooth_matrices(X=(6, 8), W=(4, 8)) | {"s": 0.7}
PROGRAMS = {
    "broadcasting": "R = max(X %*% t(W) - W[1, 1:4] * 5, 0) / rowSums(X) * s + X[1, 1]",
    "index vectors": "R = W[seq(1, 6) %% 3 + 1, ] * X + sum(X[2:3, seq(1, 5) %% 2 + 2] ^ 2) * s",
    "tape": "R = X; for (i in 2:4) if (i != 3) R[i, ] = tanh(R[i - 1, ] * W[i, ]) * s",
    "lists": "L = list(X, W, s); R = rbind(L[1:2]) ^ 2 * as.scalar(L[3]) + sum(as.matrix(L[2]))",
    "lstm": "R = X[, 1:2] * s; for (i in 1:2) R = lstm(X, W, W[1, ], R, R, FALSE)",
    "images": """R = conv2d(X, W[, 1:2], input_shape=[6, 2, 2, 2], filter_shape=[4, 2, 1, 1])
        v = W[, 3]; R = batch_norm2d(bias_add(R, v) ^ 2, v, v * s, v, v, "train", 0.1, 0.9)
        R = softmax(max_pool(R, input_shape=[6, 4, 2, 2], pool_size=[1, 2]))""",
    "batches": "R = batch_matmul(X[1:4, ], W * s, [2, 4, 2], transpose_b=TRUE)",
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(any_gpu, name, optimize):
    code = f"{PROGRAMS[name]}\nloss = {weighed('R')}"
    assert_gradients_match(code, INPUTS, device="gpu", optimize=optimize)
