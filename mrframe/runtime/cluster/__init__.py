"""Getting onto a cluster: `joining` one as a driver, or the `submission` of a job to its server.

Only `joining` imports Ray, so that the commands which talk to a Jobs server start quickly.
"""
