"""Serves tfio's schemes to TensorFlow and to Ray.

`host` and the C `shim` run in TensorFlow's process. `helper` is the process that runs the plugins.
`preload` registers the shim in programs that are not Python. `ray_data` is the source for Ray Data.
"""
