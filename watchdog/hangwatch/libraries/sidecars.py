"""Trackers, monitors and heartbeats that run beside a job's work, as threads or as processes."""

from hangwatch.libraries.rules import (
    CodeRole,
    CodeRule,
    Library,
    Program,
    ProgramRule,
    ThreadRule,
    ThreadTrait,
)

LIBRARY = Library(
    code=(
        CodeRule(CodeRole.BACKGROUND, r"tqdm/_monitor\.py:|/wandb/|/sentry_sdk/|/tensorboard(?:X)?/"),
        CodeRule(CodeRole.BACKGROUND, r"/mlflow/(?:system_metrics|telemetry)/"),
        CodeRule(CodeRole.BACKGROUND, r"/ray/_private/worker\.py:(?:listen_error_messages|print_logs)$"),
    ),
    threads=(ThreadRule(r"ZMQbg/.*|jemalloc_bg_thd", ThreadTrait.BACKGROUND),),
    programs=(
        ProgramRule(Program.SIDECAR, r"^\S*/(?:wandb-core|wandb-xpu|gpu_stats)(?: |$)|^wandb-service|^\S+ (?:-\S+ )*-m wandb service"),
        ProgramRule(Program.SIDECAR, r"^(?:\S*python[\d.]* )?(?:\S*/|-m )?(?:tensorboard(?:\.main)?|mlflow (?:ui|server))(?: |$)|^\S*/tensorboard_data_server/"),
        ProgramRule(Program.SIDECAR, r"^\S*/ray/core/src/ray/gcs/gcs_server |^\S+ (?:-u )?\S*/ray/(?:dashboard/(?:dashboard|agent)|_private/log_monitor|autoscaler/(?:_private|v2)/monitor)\.py"),
    ),
)  # fmt: skip
