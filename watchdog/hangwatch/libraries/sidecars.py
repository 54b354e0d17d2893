"""Trackers, monitors and allocators whose threads run beside a job's work."""

from hangwatch.libraries.rules import CodeRole, CodeRule, Library, ThreadRule, ThreadTrait

LIBRARY = Library(
    code=(CodeRule(CodeRole.BACKGROUND, r"tqdm/_monitor\.py:|/wandb/|/sentry_sdk/|/tensorboard/"),),
    threads=(ThreadRule(r"ZMQbg/.*|jemalloc_bg_thd", ThreadTrait.BACKGROUND),),
)  # fmt: skip
