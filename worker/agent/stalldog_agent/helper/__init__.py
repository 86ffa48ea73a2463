"""A small child process that speaks for the app's, since no thread can while a job holds the GIL.

It serves the health port from the monitor's reports. While a job within its limit keeps the monitor
from running, it answers and beats in the monitor's place. With no such job it stays silent, as the
process itself would, and in an exiting mode it ends the process.

It judges nothing else, and runs none of the app's code. To stay small it imports little at first.
"""
