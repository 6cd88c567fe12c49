"""The second phase of training, which links all accounts in a model epoch. That epoch then goes on to serve."""

import logging
import os
import sys
import threading

from streamer.partition.channel import ChannelClosedError
from streamer.runtime.tasks.model_epoch import ModelEpoch
from streamer.scoring.model import Model, ModelParameters

NICENESS = 5
"""Training yields the cores to the stages that keep the outputs fresh."""

log = logging.getLogger(__name__)


class EpochTraining:
    """Waits for `epoch` to receive every account, and then fits the scoring parameters on its Linker, in a thread.

    The thread ends by setting either `parameters` or `failure_reason`.
    """

    def __init__(self, epoch: ModelEpoch, live_model: Model) -> None:
        self.epoch = epoch
        self.parameters: ModelParameters | None = None
        self.failure_reason = ""
        self._live_model = live_model
        self._thread = threading.Thread(target=self._fit_parameters, name="training", daemon=True)
        epoch.is_training = True
        epoch.start_flush_round()

    def start_if_ready(self) -> None:
        """Start the thread once the epoch is flushed. The epoch buffers later features until it is resumed."""
        if self.epoch.is_flushed and self._thread.ident is None:
            self.epoch.pause()
            self._thread.start()

    def cancel(self) -> None:
        """Make the thread end at its next collective operation."""
        self.epoch.linker.task.channel.close("training was cancelled")

    def _fit_parameters(self) -> None:
        if sys.platform == "linux":  # Elsewhere a priority applies to the whole process.
            os.nice(NICENESS)
        try:
            self.parameters = self.epoch.linker.fit_parameters(self._live_model)
        except ChannelClosedError as error:
            self.failure_reason = str(error)
        except Exception as error:
            log.exception("linking the accounts for training failed")
            self.failure_reason = str(error) or type(error).__name__
