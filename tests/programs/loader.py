"""A PyTorch job: loader.py SHARING_STRATEGY START_METHOD.

It starts a DataLoader, prints "ready", and waits for a line of input while the
workers' first batches lie in /dev/shm. Then it reads and checks two epochs.
"""
import sys

import torch
from torch.utils.data import DataLoader, Dataset

SAMPLES = 400


class Numbers(Dataset):
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return torch.full((1024,), index)


def main():
    loader = DataLoader(Numbers(), batch_size=4, num_workers=2, multiprocessing_context=sys.argv[2])
    first_epoch = iter(loader)
    print("ready", flush=True)
    sys.stdin.readline()
    for epoch in first_epoch, loader:
        seen = torch.cat([batch[:, -1] for batch in epoch])
        assert seen.tolist() == list(range(SAMPLES))
    print("every batch was right")


torch.multiprocessing.set_sharing_strategy(sys.argv[1])  # also in a spawned worker
if __name__ == "__main__":
    main()
