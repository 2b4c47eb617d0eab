"""Reading real logs, and naming the first cause of a failure.

`logs` opens them, `sieve` picks the lines worth reading, `lines` reads one into `clues`,
`processes` sorts those by who wrote them, `ranking` picks the cause and `verdict` words it.
"""
