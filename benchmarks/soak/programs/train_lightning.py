"""Lightning's demo transformer on two ranks, with loader workers, checkpoints and wandb."""

import lightning
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.demos import LightningTransformer
from lightning.pytorch.loggers import WandbLogger
from torch.utils.data import DataLoader, TensorDataset


class Model(LightningTransformer):
    def prepare_data(self):
        """The demo would download its text."""


def batches(count):
    tokens = torch.randint(100, (count, 36))
    return DataLoader(TensorDataset(tokens[:, :-1], tokens[:, 1:]), batch_size=4, num_workers=1)


def say_step(trainer, *_):
    trainer.print(f"step {trainer.global_step}", flush=True)


if __name__ == "__main__":
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=6,
        logger=WandbLogger(offline=True),
        log_every_n_steps=5,
        callbacks=[LambdaCallback(on_train_batch_end=say_step)],
    )
    trainer.fit(Model(vocab_size=100), batches(800))
