"""Scheduling as a system."""

from brokerlab.systems.scheduling.checking.checker import TasksChecker
from brokerlab.systems.scheduling.report import TasksReport
from brokerlab.systems.scheduling.section import Scheduling
from brokerlab.systems.system import System

SCHEDULING = System(Scheduling, TasksChecker(), TasksReport())
