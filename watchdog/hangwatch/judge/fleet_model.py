"""The wire's types under the name by which benchmarks/hub.py imports them."""

from hangwatch.cluster.wire import Evidence, Obstacle, Part, RankState, Rendezvous, Sketch

__all__ = ["Evidence", "Obstacle", "Part", "RankState", "Rendezvous", "Sketch"]
