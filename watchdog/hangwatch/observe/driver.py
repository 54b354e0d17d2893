"""The one line to the GPU driver, which all of a process's observers share."""

from hangwatch.libraries.watchers import DRIVER_READER
from hangwatch.linux.gpu import Driver

driver = Driver(DRIVER_READER)
