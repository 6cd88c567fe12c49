"""The two state machines of the Coordinator. They are orthogonal, except that a barrier ends a backlog."""

from enum import Enum, auto


class CoordinatorState(Enum):
    """The progress of the refit decision and of the open barrier.

    From                     To                       When
    -----------------------  -----------------------  ------------------------------------------------------------
    RUNNING                  DECIDING_REFIT           the statistics interval elapses, or a backlog or burst ends
    DECIDING_REFIT           RUNNING                  all shards have reported; training starts if it is due
    RUNNING, DECIDING_REFIT  BARRIER_AWAITING_SCRUB   a barrier is requested, and it covers erasures
    RUNNING, DECIDING_REFIT  BARRIER_DECIDING_REFIT   a barrier is requested, and it covers none
    BARRIER_AWAITING_SCRUB   BARRIER_DECIDING_REFIT   all shards have reported; the model scrub starts
    BARRIER_DECIDING_REFIT   BARRIER_AWAITING_MODEL   all shards have reported; training starts if due or forced
    BARRIER_AWAITING_MODEL   BARRIER_FLUSHING         the target model is serving; its flush round starts
    BARRIER_FLUSHING         BARRIER_AWAITING_MODEL   a new epoch replaces the serving one
    BARRIER_FLUSHING         RUNNING                  the outputs are published and verified, and the shards have
                                                      written their checkpoints

    The transitions on "all shards have reported" also wait until there is no backlog and the trainer is idle.
    """

    RUNNING = auto()
    DECIDING_REFIT = auto()
    BARRIER_AWAITING_SCRUB = auto()
    BARRIER_DECIDING_REFIT = auto()
    BARRIER_AWAITING_MODEL = auto()
    BARRIER_FLUSHING = auto()

    @property
    def has_barrier(self) -> bool:
        """Whether a barrier is open."""
        return self not in (CoordinatorState.RUNNING, CoordinatorState.DECIDING_REFIT)

    @property
    def is_refit_undecided(self) -> bool:
        """Whether statistics have been requested, and the refit decision that uses them is outstanding."""
        return self in (
            CoordinatorState.DECIDING_REFIT,
            CoordinatorState.BARRIER_AWAITING_SCRUB,
            CoordinatorState.BARRIER_DECIDING_REFIT,
        )


class DeferralState(Enum):
    """Why low-priority work is deferred. A backlog can make a new model due, which would repeat that work.

    From                  To              When
    --------------------  --------------  ------------------------------------------------------------------------
    NONE, AWAITING_MODEL  BACKLOG         the ingest stage reports a backlog, and no barrier is open
    BACKLOG               AWAITING_MODEL  the backlog ends, or a barrier opens
    BACKLOG               NONE            the same, if the backlog was short and interrupted training or a build
    AWAITING_MODEL        NONE            no training is undecided or running, and no epoch is being built
    """

    NONE = auto()
    BACKLOG = auto()
    AWAITING_MODEL = auto()
