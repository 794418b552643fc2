"""The training of `dmlrt example lstm_digits` in PyTorch: `python digits_in_torch.py FILE`."""

import sys

import numpy as np
import torch
from torch import nn

EPOCHS, HIDDEN, BATCH, RATE = 8, 64, 50, 0.015

torch.manual_seed(1)
torch.set_default_dtype(torch.float64)
digits = torch.from_numpy(np.loadtxt(sys.argv[1], delimiter=",", dtype=np.uint8)).cuda()
digits = digits[torch.randperm(len(digits))]
images, labels = (digits[:, :784] / 255).view(-1, 28, 28), digits[:, 784].long()
training_rows = len(digits) - len(digits) // 5

lstm, head = nn.LSTM(28, HIDDEN, batch_first=True).cuda(), nn.Linear(HIDDEN, 10).cuda()
lstm.bias_ih_l0.detach()[HIDDEN : 2 * HIDDEN] = 1
adam = torch.optim.Adam([*lstm.parameters(), *head.parameters()], lr=RATE, fused=True)
batches = training_rows // BATCH
schedule = torch.optim.lr_scheduler.LinearLR(adam, 1, 0, EPOCHS * batches)


def scores(X):
    return head(lstm(X)[1][0][0])


for epoch in range(1, EPOCHS + 1):
    total = 0
    for rows in torch.randperm(training_rows, device="cuda").split(BATCH):
        loss = nn.functional.cross_entropy(scores(images[rows]), labels[rows])
        adam.zero_grad()
        loss.backward()
        adam.step()
        schedule.step()
        total += loss.detach() / batches
    with torch.no_grad():
        right = scores(images[training_rows:]).argmax(1) == labels[training_rows:]
    print(
        f"epoch {epoch:2}: loss {total:.4f}, held-out accuracy {100 * right.double().mean():.1f}%"
    )
