"""Applies `job_timeout` to the answers of replicas that have not heard of it."""

import dataclasses

from msgspec.structs import replace

from stalldog_agent.contract import Consumer, Health, HeldJob, OverdueJob
from stalldog_agent.local_fault import job_timeout_s
from stalldog_agent.text import clean

from ..facts import Limits, Observation, ServiceLimits


def apply_job_limits(seen: Observation, limits: ServiceLimits) -> Observation:
    samples = dict(seen.samples)
    for replica in seen.replicas:
        own, sample = limits.of(replica.service), samples.get(replica.key)
        if own.job_timeouts and sample and sample.health:
            samples[replica.key] = replace(sample, health=_with_overdue(sample.health, own))
    return replace(seen, samples=samples)


def is_of(job: HeldJob, consumer: Consumer) -> bool:
    return job.queue == clean(consumer.queue, 100)  # As a replica shortens it.


def stated_limit_s(job: HeldJob, limits: Limits) -> float | None:
    """The app's own, or else the setting's. A library's default is not stated."""
    if job.own_timeout:
        return job.timeout_s
    limit_s = job_timeout_s(limits.job_timeouts, job.queue, job.name)
    return limit_s and max(limit_s, job.soft_timeout_s or 0)


def _with_overdue(health: Health, limits: Limits) -> Health:
    late = [
        (job, OverdueJob(job.id, job.name, job.running_s, limit_s))
        for job in (health.local.jobs.listed if health.local.jobs else ())
        if (limit_s := stated_limit_s(job, limits))
        and job.timeout_s != limit_s
        and (job.running_s or 0) > limit_s + limits.timings.stall_after_s
    ]

    def judged(consumer: Consumer) -> Consumer:
        own = tuple(overdue for job, overdue in late if is_of(job, consumer))
        if consumer.overdue or not own:
            return consumer
        return dataclasses.replace(consumer, overdue=len(own), overdue_jobs=own)

    consumers = tuple(map(judged, health.local.consumers))
    return dataclasses.replace(health, local=dataclasses.replace(health.local, consumers=consumers))
