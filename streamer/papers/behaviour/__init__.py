"""The behaviour paper: the similarity of users from their entries and behaviours."""

from streamer.papers.behaviour.method import BehaviourMethod

__all__ = ["BehaviourMethod"]
