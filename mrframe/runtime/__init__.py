"""Everything that touches Ray: starting it, the pool of actors, stages, retries and groups."""
