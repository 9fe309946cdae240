"""Everything that touches Ray. Its modules by topic, each topic's way in first:

Being on a Ray        session, connection, embedded, janitor, joining, access, devices
A plan into stages    job, flow, shuffle, joins, sorts, scan, layout, runner, writing, states
One call              calls, feeds, handles, blocks, spool, shipping, failure
Calls onto actors     executor, pool, dispatch, waiting, crew, worker, lineage, reservation
Groups of ranks       group, gang, rank, rendezvous
Submitting a job      submission, jobs_server, bundle, entry
What users hold       broadcast, shards, report
"""
