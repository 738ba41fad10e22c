"""What else each pass does. A step must be safe to repeat, and to run twice at once."""

from collections.abc import Callable
from datetime import datetime

from dmesh_dagster.alerts.announcements import queue_announcements
from dmesh_dagster.pipeline.workspace import Workspace

STEPS: tuple[Callable[[Workspace, datetime], object], ...] = (queue_announcements,)
