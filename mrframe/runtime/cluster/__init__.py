"""Use a Ray cluster: by `joining` it as a driver, or by the `submission` of a job to its server.

Only `joining` imports Ray, so that the commands which talk to a Jobs server start quickly.
"""
