import itertools
import os
import sys
import threading

import pytest
import torch

from signbit.backends.cpu.training import openmp


@pytest.mark.skipif(sys.platform != "linux", reason="torch uses libgomp on Linux alone")
@pytest.mark.parametrize(("preemptions", "is_busy"), [(5, False), (80, False), (140, True)])
def test_threads_outnumber_cores_just_while_the_machine_is_busy(preemptions, is_busy, monkeypatch):
    teams, has_slept, wake = [], threading.Event(), threading.Event()
    clock, start_team = [0.0], openmp.parallel()

    class Time:
        def monotonic():
            return clock[0]

        def sleep(seconds):
            has_slept.set()
            wake.wait(60)

    def counted(function, argument, threads, flags):
        teams.append(threads)
        start_team(function, argument, threads, flags)

    monkeypatch.setattr(openmp, "time", Time)
    monkeypatch.setattr(openmp, "parallel", lambda: counted)
    monkeypatch.setattr(openmp, "_preemptions", itertools.count(0, preemptions).__next__)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    control = openmp.SpinControl()
    for clock[0] in (1.0, 2.0):
        control.adapt()
    assert (control.spare_team is not None) == is_busy
    if is_busy:
        assert has_slept.wait(60)
        (spare,) = teams
        assert 2 + (spare - 1) > len(os.sched_getaffinity(0))
        clock[0] = 60.0
        wake.set()
        control.spare_team.join(60)
        assert not control.spare_team.is_alive()
