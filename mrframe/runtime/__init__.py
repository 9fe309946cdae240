"""Everything that touches Ray. Its modules by topic, each topic's way in first:

Being on a Ray        session, connection, embedded, janitor, devices
A plan into stages    job, flow, shuffle, joins, sorts, scan, layout, runner, writing, states
One call              calls, feeds, handles, blocks, spool, shipping, failure
Calls onto actors     executor, pool, dispatch, waiting, crew, worker, lineage, reservation
What users hold       broadcast, shards, report

`cluster` joins a cluster or submits a job to one, and `ranks` runs a `Group`.
"""
