"""The front end's side of the worker: runs jobs, gathers their profile and saves it."""
