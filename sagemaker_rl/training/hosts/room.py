"""The CPUs and GPUs that a job's trials may use."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Room:
    cpus: int
    gpus: float
    """These two are the head's, which runs the trainer and the learners."""
    others: tuple[Host, ...] = ()
    """The job's other hosts, which take only env runners."""
    awaits_others: bool = False
    """Whether there will be other nodes, whose size is known only once Ray has started."""
    is_shared: bool = False
    """Whether the job did not start the cluster. Then `SharedCluster` does the fitting."""

    @property
    def hosts(self) -> list[Host]:
        return [Host(self.cpus, self.gpus), *self.others]

    @property
    def is_one_host(self) -> bool:
        return not self.others and not self.awaits_others

    def describe(self) -> str:
        subject = "the hosts have" if self.others else "this host has"
        text = f"{subject} {sum(host.cpus for host in self.hosts)} CPU(s)"
        gpus = sum(host.gpus for host in self.hosts)
        return f"{text} and {gpus:g} GPU(s)" if gpus else text
