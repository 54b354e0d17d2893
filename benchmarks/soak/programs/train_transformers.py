"""A small GPT-2 under the Trainer of transformers, with evaluation, checkpoints and wandb."""

import torch
import transformers


class SayStep(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        print(f"step {state.global_step}", flush=True)


def texts(count):
    return [{"input_ids": row, "labels": row} for row in torch.randint(500, (count, 64))]


if __name__ == "__main__":
    shape = transformers.GPT2Config(vocab_size=500, n_embd=64, n_layer=2, n_head=2)
    arguments = transformers.TrainingArguments(
        "checkpoints",
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=800,
        eval_strategy="steps",
        eval_steps=100,
        save_steps=100,
        save_total_limit=1,
        logging_steps=10,
        dataloader_num_workers=1,
        report_to="wandb",
    )
    transformers.Trainer(
        transformers.GPT2LMHeadModel(shape),
        arguments,
        train_dataset=texts(2000),
        eval_dataset=texts(100),
        callbacks=[SayStep()],
    ).train()
