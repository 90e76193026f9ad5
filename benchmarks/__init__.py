"""Benchmarks of speed, memory and fault tolerance. Run one with `python -m benchmarks.NAME`, on an idle machine.

Speed and memory are compared with a peer, such as datatrove or a plain loop, that is measured in the same run.
`corpus`, `synthetic`, `peers` and `processes` support the benchmarks, and measure nothing by themselves.
"""
